// A whole job in one C process, on the port given as the argument. Prints what it sees.
#include "c_job.h"

enum { kValues = 100000, kIgnore = 1, kReject = 2 };

// Doubles the values where they are, and lends them to the reply.
static void handle(void* server, const pslite_received* received) {
  const pslite_message* message = &received->message;
  int* vals = message->vals.data;
  if (message->meta.head == kReject) must(pslite_reject(server, &message->meta, "no"));
  if (message->meta.head == kIgnore || message->meta.head == kReject) {
    pslite_free(received->vals_block);
  } else {
    static uint64_t key;
    pslite_message reply = *message;
    for (size_t index = 0; index < message->vals.size / sizeof(int); ++index) vals[index] *= 2;
    key = *(const uint64_t*)message->keys.data;
    reply.keys.data = &key;
    must(pslite_respond(server, &reply, received->vals_block, pslite_free));
  }
  pslite_free(received->block);
}

static void note_status(void* into, pslite_status status) { *(pslite_status*)into = status; }

static void count_release(void* count) { ++*(int*)count; }

static pslite_status submit_and_wait(pslite_customer* worker, const pslite_request* request) {
  int32_t timestamp = 0;
  must(pslite_submit(worker, request, &timestamp));
  return pslite_wait(worker, timestamp);
}

// Makes the request fail in two ways, of which the second needs a server that states its type.
static void be_rejected(Job* job, pslite_request request) {
  request.cmd = kReject;
  show("rejected", submit_and_wait(job->worker, &request));
  pslite_customer_free(job->server);
  must(pslite_customer_new(job->members[1].node, 0, 0, false, &job->server));
  must(pslite_customer_set_value_type(job->server, PSLITE_TYPE_INT32, sizeof(int)));
  must(pslite_customer_set_handler(job->server, PSLITE_HANDLES_DATA, handle, job->server, NULL));
  request.cmd = 0;
  show("no type", submit_and_wait(job->worker, &request));
  request.value_type = PSLITE_TYPE_FLOAT;
  show("another type", submit_and_wait(job->worker, &request));
}

static void work(Job* job) {
  pslite_customer* const worker = job->worker;
  static int vals[kValues];
  const uint64_t key = 3;
  size_t received = 0;
  int32_t timestamp = 0;
  int releases = 0;
  pslite_status called_back = -1;
  pslite_request request = {.push = true, .pull = true, .value_bytes = sizeof(int), .received = &received};
  request.pairs = (pslite_pairs){.keys = &key, .key_count = 1, .vals = vals, .val_bytes = sizeof vals};
  request.vals = (pslite_output){.data = vals, .count = kValues};
  vals[kValues - 1] = 21;
  must(submit_and_wait(worker, &request));
  printf("pulled %zu values, the last %d\n", received, vals[kValues - 1]);
  be_rejected(job, request);

  pslite_request bad = request;
  bad.pairs.keys = NULL;
  bad.context = &releases;
  bad.release = count_release;
  show("null keys", pslite_submit(worker, &bad, NULL));
  show("null handle", pslite_submit_lending(NULL, &bad, &releases, count_release, false, NULL));
  printf("released %d times\n", releases);

  request.cmd = kIgnore;
  request.context = &called_back;
  request.callback = note_status;
  must(pslite_submit(worker, &request, &timestamp));
  must(pslite_node_fail(job->members[0].node, "enough"));
  const pslite_status waited = pslite_wait(worker, timestamp);
  printf("failed: %d %d %s\n", waited, called_back, strrchr(pslite_last_error(), ' ') + 1);
}

static void show_member(void* context, const pslite_member* member) {
  (void)context;
  printf("member %d: role %d, state %d\n", member->id, member->role, member->state);
}

static void ask_about_the_job(pslite_node* worker) {
  bool is_elastic = true;
  bool was_found = false;
  int32_t max_workers = 0;
  uint64_t barriers = 0;
  char value[] = "....";
  size_t size = 0;
  int releases = 0;
  must(pslite_node_membership(worker, show_member, NULL));
  must(pslite_node_elasticity(worker, &is_elastic, &max_workers));
  must(pslite_node_barrier(worker, 4));
  must(pslite_node_barriers_passed(worker, 4, &barriers));
  printf("elastic %d, at most %d, barriers %d\n", is_elastic, max_workers, (int)barriers);
  must(pslite_node_store(worker, "epoch", "twelve", 6));
  must(pslite_node_stored(worker, "epoch", value, 3, &size, &was_found));
  printf("stored %d: %s of %zu\n", was_found, value, size);
  show("null value", pslite_node_store(worker, "epoch", NULL, 1));
  show("null handler", pslite_node_on_change(worker, NULL, &releases, count_release));
  printf("released %d time\n", releases);
}

int main(int argc, char** argv) {
  Job job;
  printf("a later header: %d\n", pslite_node_new(PSLITE_ABI_VERSION + 1, &job.members[0].node));
  start_job(&job, argv[argc - 1], handle);
  pslite_status heard = PSLITE_OK;
  must(pslite_node_on_failure(job.members[0].node, note_status, &heard));
  ask_about_the_job(job.members[2].node);
  work(&job);
  end_job(&job);
  printf("the handler has heard %d\n", heard);
  return 0;
}
