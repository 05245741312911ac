// Each worker adds its rank plus one to a key, and prints the total. Run it with
//
//   make examples && tests/local.sh 1 3 build/examples/sum
#include <ps/c_api.h>
#include <stdio.h>
#include <stdlib.h>

enum { kApp = 0, kWorkerGroup = 4 };

static const uint64_t key = 7;

static void check(pslite_status status) {
  if (status == PSLITE_OK) return;
  fprintf(stderr, "sum: %s\n", pslite_last_error());
  exit(EXIT_FAILURE);
}

static void handle(void* server, const pslite_received* received) {
  static float total;
  const pslite_message* request = &received->message;
  pslite_message reply = {.meta = request->meta};
  if (request->meta.push) total += *(const float*)request->vals.data;
  if (request->meta.pull) {
    reply.keys = request->keys;
    reply.vals = (pslite_bytes){&total, sizeof total};
  }
  // Without a release function the reply is copied, so the request can be freed at once.
  check(pslite_respond(server, &reply, NULL, NULL));
  pslite_free(received->block);
  pslite_free(received->vals_block);
}

static void submit_and_wait(pslite_customer* worker, const pslite_request* request) {
  int32_t timestamp;
  check(pslite_submit(worker, request, &timestamp));
  check(pslite_wait(worker, timestamp));
}

static void work(pslite_node* node, pslite_customer* worker, float share) {
  float total = 0;
  const pslite_request push = {
      .push = true,
      .value_bytes = sizeof(float),
      .pairs = {.keys = &key, .key_count = 1, .vals = &share, .val_bytes = sizeof share},
  };
  const pslite_request pull = {
      .pull = true,
      .value_bytes = sizeof(float),
      .pairs = {.keys = &key, .key_count = 1},
      .vals = {.data = &total, .count = 1},
  };
  submit_and_wait(worker, &push);
  check(pslite_node_barrier(node, kWorkerGroup));
  submit_and_wait(worker, &pull);
  printf("total %g\n", total);
}

int main(void) {
  pslite_node* node;
  pslite_customer* app;
  pslite_identity me;
  check(pslite_node_new(PSLITE_ABI_VERSION, &node));
  check(pslite_node_start(node, NULL, NULL));
  check(pslite_node_identity(node, &me));
  check(pslite_customer_new(node, kApp, 0, false, &app));

  if (me.role == PSLITE_ROLE_WORKER) work(node, app, (float)me.rank + 1);
  if (me.role == PSLITE_ROLE_SERVER) {
    check(pslite_customer_set_handler(app, PSLITE_HANDLES_DATA, handle, app, NULL));
  }

  // A server goes on serving until every worker has got here.
  check(pslite_node_finalize(node, true));
  pslite_customer_free(app);
  pslite_node_free(node);
  return EXIT_SUCCESS;
}
