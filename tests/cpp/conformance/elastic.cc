// Parts for the nodes of a job in which workers come and go, or the scheduler is restarted.
#include <tuple>

#include "job.h"

namespace conformance {
namespace {

using ps::ext::ChangeKind;
using ps::ext::MemberState;

ps::Postoffice& Postoffice() { return *ps::Postoffice::Get(); }

/// The ids of all instances of these workers.
Ints IdsOf(const Ints& ranks) {
  Ints ids;
  for (const int rank : ranks) {
    for (int index = 0; index < Postoffice().group_size(); ++index)
      ids.push_back(Postoffice().GroupWorkerRankToInstanceID(rank, index));
  }
  return ids;
}

void ExpectWorkers(const Ints& ranks, ps::SimpleApp& app) {
  EXPECT_SAME(ps::ext::WorkerRanks(), ranks);
  EXPECT_SAME(Postoffice().GetNodeIDs(ps::kWorkerGroup), IdsOf(ranks));
  for (const int id : IdsOf(ranks)) EXPECT_SAME(Postoffice().GetNodeIDs(id), Ints{id});
  const int timestamp = app.Request(0, "", ps::kWorkerGroup);
  app.Wait(timestamp);
  EXPECT_EQ(app.get_customer()->NumResponse(timestamp), ranks.size());
}

void BeTheFirstWorker(Worker& worker) {
  std::vector<std::tuple<ChangeKind, int, uint32_t>> heard;
  Counter changes;
  ps::ext::OnChange([&](const ps::ext::Change& change) {
    EXPECT(change.role == ps::Node::WORKER);
    heard.emplace_back(change.kind, change.rank, change.incarnation);
    changes.Add();
  });
  const Ints& at_first = Postoffice().GetNodeIDs(ps::kWorkerGroup);
  // A barrier of one worker must count too.
  Barrier(ps::kWorkerGroup);
  ps::ext::Store("note", std::string("a\0b", 3));
  ps::ext::Store("empty", "");
  EXPECT_ERROR(kMisuse, "the limit is 65536", ps::ext::Store("large", std::string(70000, ' ')));
  Say("alone");
  for (const int round : {1, 2}) {
    changes.Await(2 * round - 1);
    Barrier(ps::kWorkerGroup);
    ExpectWorkers({0, 2}, worker);
    Barrier(ps::kWorkerGroup);
    changes.Await(2 * round);
    ExpectWorkers({0}, worker);
    const ps::ext::Member last = ps::ext::Membership().back();
    EXPECT(last.role == ps::Node::WORKER && last.rank == 2 && last.address == "127.0.0.1");
    EXPECT(last.state == (round == 1 ? MemberState::kLeft : MemberState::kWrittenOff));
    Say("alone after round " + std::to_string(round));
  }
  EXPECT_SAME(at_first, IdsOf({0}));
  ps::Finalize(0);
  EXPECT(heard == decltype(heard){{ChangeKind::kJoined, 2, 1},
                                  {ChangeKind::kLeft, 2, 1},
                                  {ChangeKind::kJoined, 2, 2},
                                  {ChangeKind::kWrittenOff, 2, 2}});
}

void BeANewcomer(Worker& worker) {
  const uint32_t incarnation = ps::ext::Membership().back().incarnation;
  EXPECT_EQ(ps::ext::BarriersPassed(), 2 * incarnation - 1);
  EXPECT_EQ(ps::ext::BarriersPassed(kEveryone), 0);
  std::string value = "kept";
  EXPECT(!ps::ext::Stored("absent", &value) && value == "kept");
  EXPECT(ps::ext::Stored("note", &value) && value == std::string("a\0b", 3));
  EXPECT(ps::ext::Stored("empty", &value) && value.empty());
  worker.Wait(worker.ZPush({KeyOf(0)}, Pattern(kMedium, 1)));
  Barrier(ps::kWorkerGroup);
  ExpectWorkers({0, 2}, worker);
  Barrier(ps::kWorkerGroup);
  if (incarnation == 1) return ps::Finalize(0, false);
  _exit(9);
}

// The job starts with one worker. Worker 2 joins and leaves, and then joins and dies.
CASE(lets_worker_2_come_and_go) {
  EXPECT_ERROR(kMisuse, "has not been started", ps::ext::Membership());
  ps::Start(0);
  EXPECT(ps::ext::IsElastic() && ps::ext::MaxWorkers() == 3 && ps::NumWorkers() == 1);
  EXPECT_EQ(Postoffice().is_recovery(), ps::MyRank() == 2);
  EXPECT_ERROR(kMisuse, "the job has no", Postoffice().GetNodeIDs(IdsOf({3})[0]));
  if (ps::IsScheduler()) return ps::Finalize(0);
  if (ps::IsServer()) {
    Server server(0);
    const Bytes buffer(kMedium);
    server.RegisterRecvBufferWithRank(2, {KeyOf(0)}, buffer);
    server.set_request_handle([&](const Meta& meta, const Pairs& request, Server* self) {
      EXPECT_EQ(meta.sender, WorkerId(2));
      EXPECT(request.vals.data() == buffer.data());
      self->Response(meta);
    });
    Say("serving");
    return ps::Finalize(0);
  }
  Worker worker(0, 0);
  ps::MyRank() == 0 ? BeTheFirstWorker(worker) : BeANewcomer(worker);
}

CASE(outlives_its_scheduler) {
  ps::Start(0);
  Say(Postoffice().is_recovery() ? "joined as a replacement" : "joined");
  if (ps::IsWorker()) {
    Barrier(ps::kWorkerGroup);
    ps::ext::Store("epoch", "1");
    Say("has stored");
    AwaitCue();
    Barrier(ps::kWorkerGroup);
    EXPECT_EQ(ps::ext::BarriersPassed(), 2);
  }
  std::string epoch;
  if (Postoffice().is_recovery()) EXPECT(ps::ext::Stored("epoch", &epoch) && epoch == "1");
  ps::Finalize(0);
}

}  // namespace
}  // namespace conformance
