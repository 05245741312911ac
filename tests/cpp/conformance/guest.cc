// What the library may do to the process that it lives in.
#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <stdexcept>

#include "job.h"

namespace conformance {
namespace {

/// The numbers in a folder of /proc.
std::set<int> NumbersIn(const char* path) {
  std::set<int> numbers;
  DIR* folder = opendir(path);
  EXPECT(folder != nullptr);
  while (const dirent* entry = readdir(folder)) {
    if (entry->d_name[0] != '.') numbers.insert(std::stoi(entry->d_name));
  }
  closedir(folder);
  return numbers;
}

size_t ThreadCount() { return NumbersIn("/proc/self/task").size(); }

/// Those that the process has opened itself. The test passes on no others than the standard three.
Ints OwnDescriptors() {
  Ints descriptors;
  for (const int descriptor : NumbersIn("/proc/self/fd")) {
    // The listing's own is closed by now.
    if (descriptor > STDERR_FILENO && fcntl(descriptor, F_GETFD) != -1) descriptors.push_back(descriptor);
  }
  return descriptors;
}

/// Runs `check` on every node in the middle of a job whose links have carried values of every size.
void InMidJob(const std::function<void()>& check) {
  Server server(0);
  server.set_request_handle(Store());
  Join();
  Worker worker(0, 1);
  if (ps::IsWorker()) ExpectRoundTrips(worker);
  Barrier();
  check();
  if (ps::IsWorker()) ExpectRoundTrips(worker);
  ps::Finalize(0);
}

pid_t Fork(const std::function<int()>& child) {
  const pid_t pid = fork();
  EXPECT(pid != -1);
  if (pid == 0) std::exit(child());
  return pid;
}

int ExitCodeOf(pid_t child) {
  int status = 0;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT(WIFEXITED(status));
  return WEXITSTATUS(status);
}

CASE(threads_and_descriptors_exist_only_between_start_and_finalize) {
  EXPECT(ps::Environment::Get()->find("DMLC_ROLE") != nullptr);
  EXPECT(ps::NumWorkers() > 0 && !ps::Postoffice::Get()->van()->IsReady());
  EXPECT_EQ(ThreadCount(), 1);
  EXPECT_SAME(OwnDescriptors(), Ints());
  InMidJob([] { EXPECT(ThreadCount() > 1 && !OwnDescriptors().empty()); });
  // The kernel lists a thread for a moment after it has been joined.
  SleepUntil([] { return ThreadCount() == 1; });
  EXPECT_SAME(OwnDescriptors(), Ints());
}

CASE(signals_stay_as_they_were) {
  const auto handling = [] {
    std::vector<uintptr_t> found;
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    for (int signal = 1; signal < NSIG; ++signal) {
      struct sigaction action {};
      sigaction(signal, nullptr, &action);
      found.push_back(reinterpret_cast<uintptr_t>(action.sa_handler));
      found.push_back(sigismember(&blocked, signal) == 1);
    }
    return found;
  };
  const std::vector<uintptr_t> before = handling();
  // Or else the tests that kill a peer would not notice a SIGPIPE.
  EXPECT(std::signal(SIGPIPE, SIG_DFL) == SIG_DFL);
  InMidJob([&] { EXPECT_SAME(handling(), before); });
}

CASE(a_log_handler_takes_the_lines_and_may_throw) {
  static Counter starts;
  ps::ext::SetLogHandler([](const ps::ext::LogRecord& record) {
    const std::string message = record.message;
    if (message.find("started") != 0) return;
    EXPECT(record.level == PSLITE_LOG_INFO && record.job != 0 && record.time_ms != 0);
    EXPECT(std::string(record.line).find(record.node + ("] " + message)) != std::string::npos);
    ps::ext::GetStatistics();
    starts.Add();
    throw std::runtime_error("the handler broke");
  });
  // The second job has a new node.
  InMidJob([] { starts.Await(1); });
  InMidJob([] {
    starts.Await(2);
    static Counter releases;
    const auto ignore = [](void* /*context*/, const pslite_log_record* /*record*/) {};
    const auto release = [](void* counter) { static_cast<Counter*>(counter)->Add(); };
    const auto node = ps::Postoffice::Get()->instance().node();
    EXPECT_EQ(pslite_node_on_log(node.get(), ignore, &releases, release), PSLITE_OK);
    EXPECT_EQ(releases.count(), 0);
    ps::ext::SetLogHandler(nullptr);
    releases.Await();
  });
}

CASE(descriptors_close_on_exec) {
  InMidJob([] {
    const Ints descriptors = OwnDescriptors();
    EXPECT(!descriptors.empty());
    for (const int descriptor : descriptors) EXPECT_EQ(fcntl(descriptor, F_GETFD), FD_CLOEXEC);
    Barrier();
  });
}

// What has no name cannot be left behind by a crash.
CASE(nothing_in_use_has_a_name_in_the_file_system) {
  InMidJob([] {
    for (const int descriptor : OwnDescriptors()) {
      struct stat file {};
      EXPECT_EQ(fstat(descriptor, &file), 0);
      // Event and poll descriptors have a count of links, and no path.
      char path[2] = {};
      EXPECT(readlink(("/proc/self/fd/" + std::to_string(descriptor)).c_str(), path, 1) == 1);
      EXPECT(path[0] != '/' || file.st_nlink == 0 || S_ISCHR(file.st_mode));
      sockaddr_un address{};
      socklen_t size = sizeof address;
      getsockname(descriptor, reinterpret_cast<sockaddr*>(&address), &size);
      EXPECT(address.sun_family != AF_UNIX || address.sun_path[0] == '\0');
    }
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      const auto has = [&](const char* text) { return line.find(text) != std::string::npos; };
      EXPECT(!has(" rw-s ") || has(" /memfd:") || has(" /dev/infiniband/"));
    }
    Barrier();
  });
}

CASE(a_forked_child_exits_without_harm) {
  std::vector<Bytes> received;
  auto server = std::make_unique<Server>(0);
  server->set_request_handle(
      [&, store = Store()](const Meta& meta, const Pairs& request, Server* self) mutable {
        received.push_back(request.vals);
        store(meta, request, self);
      });
  Join();
  auto worker = std::make_unique<Worker>(0, 1);
  for (const int code : {0, 3}) {
    if (ps::IsWorker()) ExpectRoundTrips(*worker);
    Barrier();
    const pid_t child = Fork([&] {
      // Those of libzmq are not the library's to close.
      const bool has_zmq = std::getenv("PS_ZMQ_WIRE") != nullptr;
      if (!has_zmq) EXPECT_SAME(OwnDescriptors(), Ints());
      EXPECT_ERROR(kMisuse, "fork", worker->Request(0, "", ps::kServerGroup));
      if (code != 0) return code;
      // What destructors do when an interpreter shuts down.
      ps::Finalize(0);
      received.clear();
      worker.reset();
      server.reset();
      return code;
    });
    EXPECT_EQ(ExitCodeOf(child), code);
    Barrier();
  }
  if (ps::IsWorker()) ExpectRoundTrips(*worker);
  ps::Finalize(0);
}

CASE(forks_a_child_that_outlives_it) {
  Join();
  const pid_t child = Fork([] {
    Say("the child runs");
    AwaitCue();
    Say("the child is still there");
    return 0;
  });
  ExitCodeOf(child);
}

// The worker is inside `Wait`, with a callback pending too, and the server outside any call.
CASE(an_idle_node_is_small) {
  InMidJob([] {
    std::ifstream sizes("/proc/self/statm");
    long mapped_pages = 0;
    long resident_pages = 0;
    const auto registered = static_cast<long>(ps::ext::GetStatistics().registered_bytes);
    EXPECT(static_cast<bool>(sizes >> mapped_pages >> resident_pages));
    EXPECT(resident_pages * sysconf(_SC_PAGESIZE) <= (32 << 20) + registered);
  });
}

CASE(an_idle_node_sleeps) {
  const auto expect_sleep = [] {
    const auto usage = [] {
      rusage used{};
      getrusage(RUSAGE_SELF, &used);
      const timeval user = used.ru_utime;
      const timeval system = used.ru_stime;
      return std::pair((user.tv_sec + system.tv_sec) * 1000 + (user.tv_usec + system.tv_usec) / 1000,
                       used.ru_nvcsw);
    };
    const auto [cpu_ms_before, wakes_before] = usage();
    std::this_thread::sleep_for(std::chrono::seconds(2));
    const auto [cpu_ms, wakes] = usage();
    Say("used " + std::to_string(cpu_ms - cpu_ms_before) + " ms and woke " +
        std::to_string(wakes - wakes_before) + " times");
    // A thread that spun would use 2000 ms, and one that looked every 10 ms would wake 200 times.
    EXPECT(cpu_ms - cpu_ms_before < 200);
    EXPECT(wakes - wakes_before < 100);
  };
  constexpr int kWithhold = 1;
  std::vector<Meta> withheld;
  Counter arrived;
  Server server(0);
  server.set_request_handle([&, store = Store()](const Meta& meta, const Pairs& request, Server*) mutable {
    if (meta.cmd != kWithhold) return store(meta, request, &server);
    withheld.push_back(meta);
    arrived.Add();
  });
  Join();
  Worker worker(0, 1);
  std::thread waiter;
  if (ps::IsWorker()) {
    ExpectRoundTrips(worker);
    worker.ZPush({KeyOf(0)}, Bytes(1), {}, kWithhold, [] {});
    waiter = std::thread([&] { worker.Wait(worker.ZPush({KeyOf(0)}, Bytes(1), {}, kWithhold)); });
  }
  if (ps::IsServer()) arrived.Await(2);
  Barrier();
  expect_sleep();
  Barrier();
  for (const Meta& meta : withheld) server.Response(meta);
  if (waiter.joinable()) waiter.join();
  ps::Finalize(0);
}

// The variant says what standard error is: a pipe that is `full`, or one `without_a_reader`.
CASE(round_trips_with_a_bad_standard_error) {
  int ends[2] = {};
  EXPECT_EQ(pipe(ends), 0);
  if (Variant() == "full") {
    const std::string filling(fcntl(ends[1], F_GETPIPE_SZ), '.');
    EXPECT(write(ends[1], filling.data(), filling.size()) > 0);
  } else {
    close(ends[0]);
  }
  dup2(ends[1], STDERR_FILENO);
  InMidJob([] { EXPECT_EQ(fcntl(STDERR_FILENO, F_GETFL) & O_NONBLOCK, 0); });
}

/// Runs `work` with the descriptors 0 to 2 closed, and then puts them back as a daemon does.
void WithoutStandardDescriptors(const std::function<void()>& work) {
  int saved[3] = {};
  for (const int number : {0, 1, 2}) saved[number] = dup(number);
  for (const int number : {0, 1, 2}) close(number);
  work();
  Ints taken;
  for (const int number : {0, 1, 2}) {
    // A closed descriptor gives -1, which has this flag too.
    if ((fcntl(number, F_GETFL) & O_PATH) == 0) taken.push_back(number);
    dup2(saved[number], number);
    close(saved[number]);
  }
  EXPECT_SAME(taken, Ints());
}

CASE(keeps_its_standard_descriptors) {
  Server server(0);
  server.set_request_handle(Store());
  ps::SimpleApp commands(1, 1);
  commands.set_request_handle(
      [](const ps::SimpleData& request, ps::SimpleApp* app) { app->Response(request); });
  WithoutStandardDescriptors([] { ps::StartAsync(0); });
  SayLinks();
  Barrier();
  if (ps::IsWorker()) {
    // The link to the scheduler is made only now.
    WithoutStandardDescriptors([&] { commands.Wait(commands.Request(0, "", ps::kScheduler)); });
    Worker worker(0, 1);
    ExpectRoundTrips(worker);
  }
  ps::Finalize(0);
}

CASE(says_what_the_headers_read) {
  ps::Start(0);
  if (Role() == ps::Node::JOINT) {
    EXPECT(ps::Postoffice::GetWorker(1) != ps::Postoffice::GetWorker(0));
    Say("verbosity " + std::to_string(ps::Postoffice::Get()->verbose()) + ", and a second instance");
  }
  ps::Finalize(0);
}

// Finds out without the library whether the host allows the direct path.
CASE(says_whether_siblings_can_read_each_other) {
  int original = 7;
  int lifeline[2] = {};
  EXPECT_EQ(pipe(lifeline), 0);
  const pid_t owner = Fork([&] {
    close(lifeline[1]);
    char nothing = 0;
    return static_cast<int>(read(lifeline[0], &nothing, 1));
  });
  const int error = ExitCodeOf(Fork([&] {
    int copy = 0;
    const iovec here{&copy, sizeof copy};
    const iovec there{&original, sizeof original};
    return process_vm_readv(owner, &here, 1, &there, 1, 0) < 0 ? errno : 0;
  }));
  close(lifeline[1]);
  ExitCodeOf(owner);
  Say(error == 0 ? "allowed" : strerror(error));
}

}  // namespace
}  // namespace conformance
