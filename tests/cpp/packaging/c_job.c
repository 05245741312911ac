// A whole job in one C process, on the port given as the argument. Prints what it sees.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ps/c_api.h"

enum { kValues = 100000, kIgnore = 1 };

typedef struct {
  const char* role;
  const char* port;
  pslite_node* node;
  pthread_t thread;
} Member;

static void must(pslite_status status) {
  if (status == PSLITE_OK) return;
  fprintf(stderr, "status %d: %s\n", status, pslite_last_error());
  exit(1);
}

static void show(const char* what, pslite_status status) {
  printf("%s: %d %s\n", what, status, status == PSLITE_OK ? "ok" : pslite_last_error());
}

static const char* setting(void* context, const char* name) {
  const Member* member = context;
  if (strcmp(name, "DMLC_ROLE") == 0) return member->role;
  if (strcmp(name, "DMLC_PS_ROOT_URI") == 0) return "127.0.0.1";
  if (strcmp(name, "DMLC_PS_ROOT_PORT") == 0) return member->port;
  return strcmp(name, "DMLC_NUM_WORKER") == 0 || strcmp(name, "DMLC_NUM_SERVER") == 0 ? "1" : NULL;
}

static void* start(void* member) {
  must(pslite_node_start(((Member*)member)->node, setting, member));
  return NULL;
}

// Doubles the values where they are, and lends them to the reply.
static void handle(void* server, const pslite_received* received) {
  const pslite_message* message = &received->message;
  int* vals = message->vals.data;
  if (message->meta.head == kIgnore) {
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

static void work(Member* members, pslite_customer* worker) {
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
  must(pslite_submit(worker, &request, &timestamp));
  must(pslite_wait(worker, timestamp));
  printf("pulled %zu values, the last %d\n", received, vals[kValues - 1]);

  pslite_request bad = request;
  bad.pairs.keys = NULL;
  bad.context = &releases;
  bad.release = count_release;
  show("null keys", pslite_submit(worker, &bad, NULL));
  show("null handle", pslite_submit(NULL, &bad, NULL));
  printf("released %d times\n", releases);

  request.cmd = kIgnore;
  request.context = &called_back;
  request.callback = note_status;
  must(pslite_submit(worker, &request, &timestamp));
  must(pslite_node_fail(members[0].node, "enough"));
  const pslite_status waited = pslite_wait(worker, timestamp);
  printf("failed: %d %d %s\n", waited, called_back, strrchr(pslite_last_error(), ' ') + 1);
}

int main(int argc, char** argv) {
  Member members[3] = {{.role = "scheduler"}, {.role = "server"}, {.role = "worker"}};
  pslite_customer* server = NULL;
  pslite_customer* worker = NULL;
  printf("a later header: %d\n", pslite_node_new(PSLITE_ABI_VERSION + 1, &members[0].node));
  for (int index = 0; index < 3; ++index) {
    members[index].port = argv[argc - 1];
    must(pslite_node_new(PSLITE_ABI_VERSION, &members[index].node));
    pthread_create(&members[index].thread, NULL, start, &members[index]);
  }
  for (int index = 0; index < 3; ++index) pthread_join(members[index].thread, NULL);
  must(pslite_customer_new(members[1].node, 0, 0, false, &server));
  must(pslite_customer_set_handler(server, PSLITE_HANDLES_DATA, handle, server, NULL));
  must(pslite_customer_new(members[2].node, 0, 0, false, &worker));
  work(members, worker);
  pslite_customer_free(worker);
  pslite_customer_free(server);
  for (int index = 0; index < 3; ++index) pslite_node_free(members[index].node);
  return 0;
}
