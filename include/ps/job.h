// A job whose nodes come and go: its members, and how far it has come. The node must have started. Ranks
// count nodes, as `MyRank` does, whatever `DMLC_GROUP_SIZE` is.
#ifndef PS_JOB_H_
#define PS_JOB_H_

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "ps/internal/postoffice.h"

namespace ps {
inline namespace rs {
namespace ext {

/// What has become of a rank's latest process. `ps/c_api.h` describes each state.
enum class MemberState : int32_t {
  kPresent = PSLITE_MEMBER_PRESENT,
  kLost = PSLITE_MEMBER_LOST,
  kLeft = PSLITE_MEMBER_LEFT,
  kWrittenOff = PSLITE_MEMBER_WRITTEN_OFF
};

/// The latest process of one rank. `pslite_member` in `ps/c_api.h` describes the fields.
struct Member {
  Node::Role role;
  int rank;
  uint32_t incarnation;
  MemberState state;
  std::string host;
  std::string address;
};

/// What has happened to a node. `ps/c_api.h` describes each kind.
enum class ChangeKind : int32_t {
  kJoined = PSLITE_CHANGE_JOINED,
  kLost = PSLITE_CHANGE_LOST,
  kLeft = PSLITE_CHANGE_LEFT,
  kWrittenOff = PSLITE_CHANGE_WRITTEN_OFF,
  kReplaced = PSLITE_CHANGE_REPLACED
};

/// One change of the membership. `pslite_change` in `ps/c_api.h` describes the fields.
struct Change {
  ChangeKind kind;
  Node::Role role;
  int rank;
  uint32_t incarnation;
};

using ChangeHandler = std::function<void(const Change&)>;

/// Whether workers may join and leave the job.
inline bool IsElastic(Postoffice* postoffice = Postoffice::Get()) {
  return postoffice->instance().layout().is_elastic;
}

/// `PS_MAX_WORKERS` if the job is elastic, and else `NumWorkers()`. Every worker's rank is below it.
inline int MaxWorkers(Postoffice* postoffice = Postoffice::Get()) {
  return postoffice->instance().layout().max_workers;
}

/// The ranks of the current workers, in order. In a job that is not elastic, those are all.
inline std::vector<int> WorkerRanks(Postoffice* postoffice = Postoffice::Get()) {
  std::vector<int> ranks(MaxWorkers(postoffice));
  size_t count = 0;
  detail::Check(pslite_node_members(postoffice->instance().node().get(), kWorkerGroup, ranks.data(),
                                    ranks.size(), &count));
  ranks.resize(count);
  for (int& rank : ranks) rank = Postoffice::IDtoRank(rank);
  return ranks;
}

/// The latest process of each rank that has had one, by id.
inline std::vector<Member> Membership(Postoffice* postoffice = Postoffice::Get()) {
  std::vector<Member> members;
  const auto note = [](void* found, const pslite_member* member) noexcept {
    static_cast<std::vector<Member>*>(found)->push_back(
        {static_cast<Node::Role>(member->role), member->rank, member->incarnation,
         static_cast<MemberState>(member->state), member->host, member->address});
  };
  detail::Check(pslite_node_membership(postoffice->instance().node().get(), note, &members));
  return members;
}

/// Adds a handler for each change from now on, up to the barrier of `Finalize`. It runs on a thread that does
/// nothing else, and may call the library. `Finalize` waits for a call that is under way.
inline void OnChange(ChangeHandler handler, Postoffice* postoffice = Postoffice::Get()) {
  detail::Require(handler != nullptr, "the handler is empty");
  const auto call = [](void* context, const pslite_change* change) noexcept {
    const Change heard{static_cast<ChangeKind>(change->kind), static_cast<Node::Role>(change->role),
                       change->rank, change->incarnation};
    detail::RunForLibrary("a handler of changes", [&] { (*static_cast<ChangeHandler*>(context))(heard); });
  };
  const detail::NodeHandle node = postoffice->instance().node();
  detail::Check(pslite_node_on_change(node.get(), call, new ChangeHandler(std::move(handler)),
                                      detail::Delete<ChangeHandler>));
}

/// How many barriers of a group have ended, without those of `Start` and `Finalize`. The next one waits for
/// this node if it is in the group, so the count stays true until then.
inline uint64_t BarriersPassed(int group = kWorkerGroup, Postoffice* postoffice = Postoffice::Get()) {
  uint64_t count = 0;
  detail::Check(pslite_node_barriers_passed(postoffice->instance().node().get(), group, &count));
  return count;
}

/// Stores a small value with the job, in place of any of this name. Other nodes see it after their next
/// barrier with this one at the latest, and those that join later see it from their start.
inline void Store(const std::string& name, const std::string& value,
                  Postoffice* postoffice = Postoffice::Get()) {
  detail::Check(
      pslite_node_store(postoffice->instance().node().get(), name.c_str(), value.data(), value.size()));
}

/// Reads the value of this name. If no node has stored one, it returns false and leaves `value` alone.
inline bool Stored(const std::string& name, std::string* value, Postoffice* postoffice = Postoffice::Get()) {
  detail::Require(value != nullptr, "the output for a stored value is null");
  std::vector<char> bytes;
  size_t size = 0;
  bool was_found = false;
  // Another node may store a longer value between two calls.
  do {
    bytes.resize(size);
    detail::Check(pslite_node_stored(postoffice->instance().node().get(), name.c_str(), bytes.data(),
                                     bytes.size(), &size, &was_found));
  } while (size > bytes.size());
  if (was_found) value->assign(bytes.begin(), bytes.begin() + static_cast<std::ptrdiff_t>(size));
  return was_found;
}

}  // namespace ext
}  // namespace rs
}  // namespace ps

#endif  // PS_JOB_H_
