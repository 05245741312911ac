#include "options.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <climits>
#include <cstdlib>
#include <utility>

#include "output.h"
#include "ps/internal/settings.h"

namespace benchmark {
namespace {

constexpr int kMaxKeysPerServer = 1000000;
constexpr int kMaxThreads = 256;
constexpr int kMaxLocalNodes = 256;
constexpr int kMaxDevices = 256;
const char* const kModeNames[] = {"push_then_pull", "push_pull", "push_only", "pull_only"};

/// In lower case and without surrounding space.
std::string Normalized(const std::string& text) {
  const char* const space = " \t\r\n";
  std::string word = text.substr(0, text.find_last_not_of(space) + 1);
  word.erase(0, word.find_first_not_of(space));
  std::transform(word.begin(), word.end(), word.begin(),
                 [](unsigned char letter) { return std::tolower(letter); });
  return word;
}

/// Empty if it is unset or blank. One of the library's own is read as the library reads it.
std::string Variable(const char* name) {
  std::string setting = std::string(name).rfind("DMLC_", 0) == 0 ? ps::ext::detail::Setting(name) : "";
  if (!setting.empty()) return setting;
  const char* value = std::getenv(name);
  return value == nullptr || Normalized(value).empty() ? "" : value;
}

/// The number that a text starts with, and the rest. `strtoll` saturates, so no overflow looks valid.
std::pair<int64_t, std::string> SplitNumber(const std::string& text) {
  char* rest = nullptr;
  const int64_t number = std::strtoll(text.c_str(), &rest, 10);
  return {rest == text.c_str() ? -1 : number, Normalized(rest)};
}

/// Reads values, and collects the complaints so that the user sees them all at once.
class Reader {
 public:
  int Count(const char* name, const std::string& text, int most, int least = 1) {
    const auto parts = SplitNumber(text);
    if (parts.second.empty() && parts.first >= least && parts.first <= most) {
      return static_cast<int>(parts.first);
    }
    Reject(name, text, Format("a whole number from %d to %d", least, most));
    return 1;
  }

  int CountVariable(const char* name, int unset, int most, int least = 1) {
    const std::string text = Variable(name);
    return text.empty() ? unset : Count(name, text, most, least);
  }

  /// As in bytedance/ps-lite, the host takes one turn whatever the number of CPUs above 0.
  Places PlacesVariables(const char* gpus_name, const char* cpus_name) {
    Places places;
    places.gpus = CountVariable(gpus_name, 0, kMaxDevices, 0);
    places.host = CountVariable(cpus_name, 1, kMaxDevices, 0) > 0;
    if (places.count() == 0) Reject(cpus_name, "0", Format("1, unless %s is above 0", gpus_name));
    return places;
  }

  bool SwitchVariable(const char* name) {
    const std::string text = Variable(name);
    const std::string word = Normalized(text);
    if (word == "1" || word == "true" || word == "on" || word == "yes") return true;
    if (!word.empty() && word != "0" && word != "false" && word != "off" && word != "no")
      Reject(name, text, "0 or 1");
    return false;
  }

  /// A key's length is an `int` in ps-lite's API, hence the limit.
  int Bytes(const std::string& text) {
    const std::pair<const char*, int> units[] = {{"", 0}, {"b", 0}, {"kib", 10}, {"mib", 20}, {"gib", 30}};
    const auto parts = SplitNumber(text);
    for (const auto& unit : units) {
      if (parts.second == unit.first && parts.first >= 1 && parts.first <= (INT_MAX >> unit.second)) {
        return static_cast<int>(parts.first << unit.second);
      }
    }
    Reject("bytes", text, Format("1 to %d bytes, as a whole number alone or with KiB, MiB or GiB", INT_MAX));
    return 1;
  }

  Mode ModeOf(const std::string& text) {
    std::string word = Normalized(text);
    std::replace(word.begin(), word.end(), '-', '_');
    for (int mode = 0; mode < 4; ++mode) {
      if (word == std::to_string(mode) || word == kModeNames[mode]) return static_cast<Mode>(mode);
    }
    Reject("mode", text, "0 or push_then_pull, 1 or push_pull, 2 or push_only, 3 or pull_only");
    return Mode::kPushPull;
  }

  void Reject(const char* name, const std::string& text, const std::string& allowed) {
    Complain(Format("%s=\"%s\" is not valid; allowed: %s", name, text.c_str(), allowed.c_str()));
  }

  void Complain(const std::string& complaint) {
    complaints_ += (complaints_.empty() ? "" : "\n") + complaint;
  }

  void ThrowComplaints() const {
    if (!complaints_.empty()) throw UsageError(complaints_);
  }

 private:
  std::string complaints_;
};

/// A negative number is a bad value rather than an unknown option.
bool IsOption(const std::string& word) {
  return word.size() > 1 && word[0] == '-' && std::isdigit(static_cast<unsigned char>(word[1])) == 0;
}

void ReadArguments(const std::vector<std::string>& arguments, Reader* reader, Options* options) {
  std::vector<std::string> values;
  for (const std::string& argument : arguments) {
    const std::string word = Normalized(argument);
    if (word == "--help" || word == "-h") {
      options->help = true;
    } else if (word == "--sweep") {
      options->sweep = true;
    } else if (word == "--json") {
      options->json = true;
    } else if (IsOption(word)) {
      reader->Complain("\"" + argument + "\" is not an option; allowed: --sweep, --json or --help");
    } else {
      values.push_back(argument);
    }
  }
  if (!values.empty()) options->bytes = reader->Bytes(values[0]);
  if (values.size() > 1) options->repeat = reader->Count("repeat", values[1], INT_MAX);
  if (values.size() > 2) options->mode = reader->ModeOf(values[2]);
  if (values.size() > 3) {
    reader->Complain("\"" + values[3] + "\" is one argument too many; allowed: [bytes] [repeat] [mode]");
  }
}

void ReadVariables(Reader* reader, Options* options) {
  options->keys_per_server =
      reader->CountVariable("NUM_KEY_PER_SERVER", options->keys_per_server, kMaxKeysPerServer);
  options->threads = reader->CountVariable("BENCHMARK_NTHREAD", options->threads, kMaxThreads);
  options->rounds_per_report = reader->CountVariable("LOG_DURATION", options->rounds_per_report, INT_MAX);
  options->rounds = reader->CountVariable("TOTAL_DURATION", 0, INT_MAX);
  if (options->rounds == 0) options->rounds = int64_t{options->repeat} * options->rounds_per_report;

  options->receive_buffers = reader->SwitchVariable("ENABLE_RECV_BUFFER");
  options->worker_places = reader->PlacesVariables("TEST_NUM_GPU_WORKER", "TEST_NUM_CPU_WORKER");
  options->server_places = reader->PlacesVariables("TEST_NUM_GPU_SERVER", "TEST_NUM_CPU_SERVER");

  const std::string role = Variable("DMLC_ROLE");
  if (Normalized(role) == "joint") reader->Reject("DMLC_ROLE", role, "worker, server or scheduler");
  options->is_local_job = role.empty();
  if (options->is_local_job) {
    options->local_workers = reader->CountVariable("DMLC_NUM_WORKER", 1, kMaxLocalNodes);
    options->local_servers = reader->CountVariable("DMLC_NUM_SERVER", 1, kMaxLocalNodes);
  }
}

}  // namespace

const char* NameOf(Mode mode) { return kModeNames[static_cast<int>(mode)]; }

Options ReadOptions(const std::vector<std::string>& arguments) {
  Options options;
  Reader reader;
  ReadArguments(arguments, &reader, &options);
  if (options.help) return options;
  ReadVariables(&reader, &options);
  reader.ThrowComplaints();
  if (options.mode == Mode::kPushThenPull) {
    options.keys_per_server = 1;
    options.rounds = options.rounds_per_report = options.repeat;
  }
  return options;
}

void RequireMemory(const Options& options, double copies) {
  const double gib = 1 << 30;
  const double needed = copies * options.bytes * options.keys_per_server * options.threads;
  const double present = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  if (present <= 0 || needed <= present) return;
  throw UsageError(Format(
      "the values need %.1f GiB of memory, and this host has %.1f GiB; lower bytes, NUM_KEY_PER_SERVER or "
      "BENCHMARK_NTHREAD",
      needed / gib, present / gib));
}

std::string Describe(const Options& options) {
  const std::string places = ", workers' values on " + options.worker_places.Describe() + ", servers' on " +
                             options.server_places.Describe();
  return Format("mode %s, %s%d bytes, %s per server, %s, %s, a report every %s%s%s", NameOf(options.mode),
                options.sweep ? "sweep up to " : "", options.bytes,
                Counted(options.keys_per_server, "key").c_str(), Counted(options.threads, "thread").c_str(),
                Counted(options.rounds, "round").c_str(), Counted(options.rounds_per_report, "round").c_str(),
                options.receive_buffers ? ", into receive buffers" : "",
                options.UsesGpus() ? places.c_str() : "");
}

const char* HelpText() {
  return R"(Usage: test_benchmark [bytes] [repeat] [mode] [--sweep] [--json]

Measures the links between the workers and servers of a job, and checks every byte that they carry.
Run it on each node, with DMLC_ROLE and the job's other variables set. Without DMLC_ROLE it starts a
whole job on this host. Ctrl-C ends the run early and still prints the table of links.

Arguments:
  bytes    the size of each value, alone or with KiB, MiB or GiB (default 1024000)
  repeat   the number of reports, or in mode 0 of rounds (default 10)
  mode     0, push_then_pull   one request at a time: all pushes, then all pulls
           1, push_pull        push every key and pull it back (default)
           2, push_only
           3, pull_only

Options:
  --sweep      run at 16 bytes, 64, 256 and so on, up to `bytes`
  --json       print the results as JSON, and all else on standard error
  -h, --help   print this text

Variables:
  NUM_KEY_PER_SERVER   keys that each thread has on each server; a round moves them all (default 40)
  BENCHMARK_NTHREAD    threads in each worker (default 1)
  LOG_DURATION         rounds in each report (default 10)
  TOTAL_DURATION       rounds in all (default repeat * LOG_DURATION)
  ENABLE_RECV_BUFFER   1: servers receive into buffers that they have registered (default 0)
  TEST_NUM_GPU_WORKER  a worker's keys take turns among this many GPUs and the host (default 0)
  TEST_NUM_CPU_WORKER  0: they leave out the host (default 1)
  TEST_NUM_GPU_SERVER  the same for a server's keys. Set it for the workers, who tell the servers
  TEST_NUM_CPU_SERVER
  DMLC_NUM_WORKER      workers in the job (default 1 without DMLC_ROLE)
  DMLC_NUM_SERVER      servers in the job (default 1 without DMLC_ROLE)
  PS_TRANSPORT         auto, shm, rdma or tcp (default auto)

Exit status: 0 if every byte was right, 1 for a wrong byte or a failed job, 2 for bad input.
)";
}

}  // namespace benchmark
