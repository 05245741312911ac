// Preloaded into a node, this makes the real libibverbs behave as `VERBS_FAULT` says. `VERBS_FAULT_DEVICE`
// confines the faults of registrations and connections to one device.
//   absent         the library cannot be loaded
//   no_memory      the adapter refuses every registration
//   little_memory  it refuses those above 1 MiB
//   astray         packets go to a queue pair that does not exist
//   wrong_key      peers are given keys that do not fit the memory that was registered
//   no_sends       from its 20th send on, the node's queue pairs refuse them
//   breaks         a queue pair fails at the node's 30th work request, and another at its 90th
//   outage         while the file `outage` exists, the queue pairs drop every packet, and new ones go astray
//   plain          there are no shared receive queues, and no inline sends
//   short_inline   inline sends have at most 32 bytes, whatever is asked for
//   on_demand      the adapter claims on-demand paging, and says when it is asked for. Pages stay pinned
//   old_kernel     a fork does not copy pinned pages. Says when the library is told to guard against that
//   none           says what the library asks of the adapter
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include "next.h"

namespace {

std::string_view Setting(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : "";
}

bool Is(std::string_view fault) { return Setting("VERBS_FAULT") == fault; }

bool Is(std::string_view fault, const ibv_context* context) {
  const std::string_view device = Setting("VERBS_FAULT_DEVICE");
  return Is(fault) && (device.empty() || device == context->device->name);
}

bool IsOutage() { return Is("outage") && access("outage", F_OK) == 0; }

void Say(const char* line) { std::fputs(line, stderr); }

struct {
  decltype(&ibv_open_device) open;
  decltype(&ibv_query_device) query;
  decltype(&ibv_reg_mr_iova2) register_memory;
  decltype(&ibv_create_qp) create;
  decltype(&ibv_modify_qp) modify;
  decltype(ibv_context_ops::post_send) post;
} real;

void SetState(ibv_qp* pair, ibv_qp_state state) {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  real.modify(pair, &attributes, IBV_QP_STATE);
}

int Modify(ibv_qp* pair, ibv_qp_attr* attributes, int mask);

/// The changes by which each queue pair has been connected.
std::mutex changes_mutex;
std::map<ibv_qp*, std::vector<std::pair<ibv_qp_attr, int>>> changes;

/// Connects it again as before, which during an outage leads astray. Each end then times out on what it
/// sends.
void Reconnect(ibv_qp* pair) {
  std::unique_lock lock(changes_mutex);
  auto earlier = std::exchange(changes[pair], {});
  lock.unlock();
  SetState(pair, IBV_QPS_RESET);
  for (auto& [attributes, mask] : earlier) Modify(pair, &attributes, mask);
}

int Post(ibv_qp* pair, ibv_send_wr* work, ibv_send_wr** refused) {
  static std::atomic<int> requests{0};
  static std::atomic<int> sends{0};
  const int number = ++requests;
  if (Is("no_sends") && work->opcode == IBV_WR_SEND && ++sends >= 20) return EINVAL;
  if (Is("none") && (work->send_flags & IBV_SEND_INLINE) != 0) Say("verbs: an inline send\n");
  if (pair->state == IBV_QPS_RTS && IsOutage() && pair->qp_context == nullptr) Reconnect(pair);
  const int status = real.post(pair, work, refused);
  if (Is("breaks") && (number == 30 || number == 90)) SetState(pair, IBV_QPS_ERR);
  return status;
}

int ClaimOnDemandPaging(ibv_context* /*context*/, const ibv_query_device_ex_input* /*input*/,
                        ibv_device_attr_ex* abilities, size_t /*size*/) {
  abilities->odp_caps.general_caps = IBV_ODP_SUPPORT;
  abilities->odp_caps.per_transport_caps.rc_odp_caps = IBV_ODP_SUPPORT_READ;
  return 0;
}

int Advise(ibv_pd* /*domain*/, ibv_advise_mr_advice advice, uint32_t /*flags*/, ibv_sge* /*parts*/,
           uint32_t /*count*/) {
  if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE) Say("verbs: a prefetch\n");
  return 0;
}

ibv_context* Open(ibv_device* device) {
  ibv_context* context = real.open(device);
  if (context == nullptr) return nullptr;
  real.post = std::exchange(context->ops.post_send, Post);
  if (Is("on_demand")) {
    verbs_get_ctx(context)->query_device_ex = ClaimOnDemandPaging;
    verbs_get_ctx(context)->advise_mr = Advise;
  }
  return context;
}

int Query(ibv_context* context, ibv_device_attr* limits) {
  const int status = real.query(context, limits);
  // The library does not believe Soft-RoCE's claim.
  if (Is("on_demand")) limits->vendor_id = 0x02c9;
  if (Is("plain")) limits->max_srq = limits->max_srq_wr = 0;
  return status;
}

ibv_mr* Register(ibv_pd* domain, void* start, size_t length, uint64_t address, unsigned access) {
  if (Is("no_memory", domain->context) || (Is("little_memory") && length > 1 << 20)) {
    errno = ENOMEM;
    return nullptr;
  }
  if (Is("none") && (access & IBV_ACCESS_RELAXED_ORDERING) != 0) Say("verbs: relaxed ordering\n");
  if (Is("on_demand") && (access & IBV_ACCESS_ON_DEMAND) != 0) {
    const unsigned both = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ;
    Say((access & both) == both ? "verbs: a read would fault for writing\n" : "verbs: on demand\n");
    access &= ~IBV_ACCESS_ON_DEMAND;
  }
  ibv_mr* region = real.register_memory(domain, start, length, address, access);
  if (region != nullptr && Is("wrong_key") && (access & IBV_ACCESS_REMOTE_WRITE) == 0) region->rkey ^= 0xff;
  return region;
}

ibv_qp* Create(ibv_pd* domain, ibv_qp_init_attr* wanted) {
  errno = EINVAL;
  if (Is("plain") && (wanted->srq != nullptr || wanted->cap.max_inline_data > 0)) return nullptr;
  if (Is("short_inline")) wanted->cap.max_inline_data = 32;
  return real.create(domain, wanted);
}

int Modify(ibv_qp* pair, ibv_qp_attr* attributes, int mask) {
  if (Is("outage")) {
    const std::lock_guard lock(changes_mutex);
    if (attributes->qp_state == IBV_QPS_INIT) changes[pair].clear();
    changes[pair].emplace_back(*attributes, mask);
  }
  if ((mask & IBV_QP_DEST_QPN) != 0 && (Is("astray", pair->context) || IsOutage())) {
    attributes->dest_qp_num ^= 0x800000;
    // Marks it, so that it is not reconnected as well.
    pair->qp_context = pair;
  }
  return real.modify(pair, attributes, mask);
}

int SayForksAreUnguarded() { return IBV_FORK_DISABLED; }

int GuardForks() {
  Say("ibv_fork_init was called\n");
  return 0;
}

/// Keeps the function that was found, and returns its stand-in.
template <typename Function>
void* Replace(Function& kept, void* found, Function stand_in) {
  kept = reinterpret_cast<Function>(found);
  return reinterpret_cast<void*>(stand_in);
}

}  // namespace

extern "C" void* dlopen(const char* file, int mode) noexcept {
  const bool is_hidden = Is("absent") && file != nullptr && std::strstr(file, "libibverbs") != nullptr;
  return Next<decltype(&dlopen)>("dlopen")(is_hidden ? "libibverbs.so.absent" : file, mode);
}

extern "C" void* dlsym(void* handle, const char* name) noexcept {
  void* found = Next<decltype(&dlsym)>("dlsym")(handle, name);
  const std::string_view wanted = name;
  if (wanted == "ibv_open_device") return Replace(real.open, found, Open);
  if (wanted == "ibv_query_device") return Replace(real.query, found, Query);
  if (wanted == "ibv_reg_mr_iova2") return Replace(real.register_memory, found, Register);
  if (wanted == "ibv_create_qp") return Replace(real.create, found, Create);
  if (wanted == "ibv_modify_qp") return Replace(real.modify, found, Modify);
  if (Is("old_kernel") && wanted == "ibv_is_fork_initialized")
    return reinterpret_cast<void*>(SayForksAreUnguarded);
  if (Is("old_kernel") && wanted == "ibv_fork_init") return reinterpret_cast<void*>(GuardForks);
  return found;
}
