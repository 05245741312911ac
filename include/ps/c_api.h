// The C ABI of pslite_rs. Generated from src/ffi by `make header`: do not edit.
//
// Unless a comment says otherwise:
// - Every function may be called from any thread, and so may every function that it is given.
// - A pointer is valid during the call, and a handle has not been freed. A null handle is an error.
// - A null output is not written. Outputs are written only on success.
// - A function that is given to the library must return: no exception and no longjmp may leave it.

#ifndef PS_C_API_H_
#define PS_C_API_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A handler of pushes and pulls. They wait until one is set.
#define PSLITE_HANDLES_DATA 0

// A handler of commands, whose calls never overlap with those for data. Commands wait for one while the
// customer has no handler for data either, and its node has not gone on to a barrier. Then they get an empty reply.
#define PSLITE_HANDLES_COMMANDS 1

// A handler of the replies to commands, and on a bare customer of all replies. It runs on the thread of the
// callbacks.
#define PSLITE_HANDLES_REPLIES 2

// Added to a `PSLITE_HANDLES_*`, it makes the handler's `meta.peer` the id of the sender's instance, and not of its node.
#define PSLITE_WITH_INSTANCE_IDS 256

// A server. Roles are numbered as in ps-lite.
#define PSLITE_ROLE_SERVER 0

// A worker.
#define PSLITE_ROLE_WORKER 1

// The scheduler.
#define PSLITE_ROLE_SCHEDULER 2

// A line's level: the node's start, and whatever `PS_VERBOSE` adds.
#define PSLITE_LOG_INFO 0

// A line's level: the job goes on, but may be slow or about to fail.
#define PSLITE_LOG_WARNING 1

// A line's level: the job, the node or a request has failed.
#define PSLITE_LOG_ERROR 2

// A member's state: it is in the job, as far as is known.
#define PSLITE_MEMBER_PRESENT 0

// A member's state: it has died, and the job waits for its replacement.
#define PSLITE_MEMBER_LOST 1

// A member's state: it has left in order.
#define PSLITE_MEMBER_LEFT 2

// A member's state: it has died, and the elastic job goes on without it.
#define PSLITE_MEMBER_WRITTEN_OFF 3

// A change: a worker has joined an elastic job.
#define PSLITE_CHANGE_JOINED 0

// A change: a node has died, and the job waits for its replacement.
#define PSLITE_CHANGE_LOST 1

// A change: a node has left in order.
#define PSLITE_CHANGE_LEFT 2

// A change: a worker has died, and the elastic job goes on without it.
#define PSLITE_CHANGE_WRITTEN_OFF 3

// A change: a new process has taken a node's place. A server then starts empty, unless it serves tables.
#define PSLITE_CHANGE_REPLACED 4

// Every block, and every received array, starts at a multiple of this.
#define PSLITE_ALIGNMENT 64

// The owner of a block may also use this many bytes just before it.
#define PSLITE_SCRATCH_BYTES 48

// The arrays of a push or reply of at most this many bytes in all are copied before the call returns, unless
// its values are on a GPU or have an event.
#define PSLITE_COPIED_BYTES 4608

// Values of no stated type. Like any tag of ps-lite's `DataType` that is not listed here, they match every type.
#define PSLITE_TYPE_BYTES 0

// Values of type `int16_t`.
#define PSLITE_TYPE_INT16 2

// Values of type `int32_t`.
#define PSLITE_TYPE_INT32 3

// Values of type `int64_t`.
#define PSLITE_TYPE_INT64 4

// Values of type `uint16_t`.
#define PSLITE_TYPE_UINT16 6

// Values of type `uint32_t`.
#define PSLITE_TYPE_UINT32 7

// Values of type `uint64_t`.
#define PSLITE_TYPE_UINT64 8

// Values of type `float`.
#define PSLITE_TYPE_FLOAT 9

// Values of type `double`.
#define PSLITE_TYPE_DOUBLE 10

// For `pslite_instance_start`: a server and a worker in one process.
#define PSLITE_ROLE_JOINT 3

// For `pslite_instance_start`: the role that `DMLC_ROLE` names.
#define PSLITE_ROLE_FROM_SETTINGS -1

// The version of the functions and structures in this header. A library serves its own and all earlier ones.
#define PSLITE_ABI_VERSION 1

// `torch.optim.SGD`, without momentum. It reads `lr`.
#define PSLITE_OPTIMIZER_SGD 0

// `torch.optim.Adagrad`. It reads `lr`, `lr_decay`, `initial_accumulator_value` and `eps`.
#define PSLITE_OPTIMIZER_ADAGRAD 1

// `torch.optim.SparseAdam`, or for a dense parameter `torch.optim.Adam`. It reads `lr`, `beta1`, `beta2` and `eps`.
#define PSLITE_OPTIMIZER_ADAM 2

// FTRL-Proximal. It reads `lr`, `beta`, `l1` and `l2`.
#define PSLITE_OPTIMIZER_FTRL 3

// Adds what is pushed.
#define PSLITE_OPTIMIZER_SUM 4

// Stores what is pushed.
#define PSLITE_OPTIMIZER_ASSIGN 5

// Every value is the initialiser's first argument.
#define PSLITE_INITIALIZER_CONSTANT 0

// The initialiser's arguments are the lower and the upper bound.
#define PSLITE_INITIALIZER_UNIFORM 1

// The initialiser's arguments are the mean and the standard deviation.
#define PSLITE_INITIALIZER_NORMAL 2

// An app object: it makes requests, handles them, or both. It has a thread for handlers and one for callbacks.
typedef struct pslite_customer pslite_customer;

// A worker, a server or the scheduler. A process may have several.
typedef struct pslite_node pslite_node;

// The nodes of a C++ program. It is never freed, since apps are deleted during static destruction.
typedef struct pslite_runtime pslite_runtime;

// A table of rows by id, or a dense parameter. The calls for a dense one ignore `ids` and `id_count`.
typedef struct pslite_table pslite_table;

// A worker's access to tables. A worker has one.
typedef struct pslite_tables pslite_tables;

// Bytes that peers on this host copy with a plain `memcpy`, and that RDMA uses in place. A forked child may only free
// them.
typedef struct pslite_tensor pslite_tensor;

// `PSLITE_OK`, or the kind of an error. Later releases may add kinds.
typedef int32_t pslite_status;

// A message's metadata.
typedef struct pslite_meta {
  // The id of the other node: the sender of a received message, and the receiver of one to send.
  int32_t peer;
  // The app id.
  int32_t app;
  // The customer id of the app that has made the request.
  int32_t customer;
  // Which instance of the app has made the request. 0 without `DMLC_GROUP_SIZE`.
  uint8_t instance;
  // Pairs a reply with its request.
  int32_t timestamp;
  // The `cmd` of a push or pull, or the `head` of a command.
  int32_t head;
  // A message of higher priority overtakes lower ones that are still queued.
  int32_t priority;
  // Whether it is a request, and not a reply.
  bool request;
  // Whether the request carries values.
  bool push;
  // Whether the request asks for values.
  bool pull;
  // Whether it is a command, or the reply to one.
  bool command;
  // How many of keys, values and lengths the sender names, empty or not. The library only carries it.
  uint8_t arrays;
  // The `PSLITE_TYPE_*` of the keys, values and lengths. Only the values' type is checked.
  uint8_t types[3];
  // ps-lite's `DeviceType` of the device that the sender means the values for, or 0. The library only carries it.
  uint8_t dst_device_type;
  // The number of the device that the sender means the values for. The library only carries it.
  int8_t dst_device_id;
  // The bytes that a pull has room for if one server answers it, else 0.
  uint64_t room;
  // Which of the processes that have held the sender's rank has sent it. A reply that gives it back is not
  // delivered to a later one. 0 is any.
  uint32_t incarnation;
  // 1 in a reply whose values the program keeps anyway. They then do not count against `PS_SEND_QUEUE_BYTES`.
  uint8_t is_view;
} pslite_meta;

// Some bytes. `data` may be null if there are none.
typedef struct pslite_bytes {
  // Writable in a received message, and only read in one to send.
  void *data;
  // The number of bytes.
  size_t size;
} pslite_bytes;

// Where values are, and from when they may be used. All zeros is host memory that is ready.
typedef struct pslite_memory {
  // Whether the values are on a GPU. The call then checks that with CUDA's driver, which the first such call loads.
  bool on_gpu;
  // The number of the values' GPU, as `cudaSetDevice` takes it.
  int32_t device;
  // Null, or a `cudaEvent_t` or `CUevent`. The values are neither read nor written until it has completed. It is in
  // use for as long as they are. Without one, values on a GPU wait for its default streams.
  void *ready;
} pslite_memory;

// A request or a reply.
typedef struct pslite_message {
  // To answer a request, send its own meta back.
  struct pslite_meta meta;
  // The keys, a `uint64_t` each.
  struct pslite_bytes keys;
  // The values of all keys, one key's after another's.
  struct pslite_bytes vals;
  // How many values each key has, an `int32_t` each.
  struct pslite_bytes lens;
  // The text of a command.
  struct pslite_bytes body;
  // Where the values are. Received ones are on a GPU only in a receive buffer.
  struct pslite_memory memory;
} pslite_message;

// A message that has arrived. Its arrays stay valid until their blocks are given to `pslite_free`.
typedef struct pslite_received {
  // The structure itself is valid only during the handler's call.
  struct pslite_message message;
  // Holds the arrays. Null if it would be empty.
  void *block;
  // Null, or a separate block that holds the values.
  void *vals_block;
  // If the values are in a buffer of `pslite_customer_receive_into`, its context. Else null.
  void *vals_context;
} pslite_received;

// Is given a message, and must free its blocks sooner or later.
typedef void (*pslite_handler)(void *context, const struct pslite_received *received);

// Is called once, on any thread, when the library has no more use for a context and what belongs to it.
typedef void (*pslite_release)(void *context);

// Hears of an error. `pslite_last_error` has the message.
typedef void (*pslite_error_handler)(void *context, pslite_status status);

// The values that have left or reached a node's GPU memory by one path, for one reason.
typedef struct pslite_gpu_path {
  // "ipc", "rdma" or "staged".
  const char *path;
  // Why the values have taken this path, in words.
  const char *reason;
  // The bytes of the values.
  uint64_t bytes;
} pslite_gpu_path;

// Is shown one path, which is valid during the call.
typedef void (*pslite_gpu_path_visitor)(void *context, const struct pslite_gpu_path *path);

// A node's place in its job.
typedef struct pslite_identity {
  // 1 for the scheduler, `8 + 2 * rank` for a server and `9 + 2 * rank` for a worker.
  int32_t id;
  // `PSLITE_ROLE_SERVER`, `PSLITE_ROLE_WORKER` or `PSLITE_ROLE_SCHEDULER`.
  int32_t role;
  // Counts from 0 among the nodes of its role.
  int32_t rank;
  // The number of workers that the job has started with.
  int32_t workers;
  // The number of servers in the job.
  int32_t servers;
  // `DMLC_GROUP_SIZE`.
  int32_t instances;
  // The TCP port that the node listens on, or 0.
  int32_t port;
  // Whether it has come to a running job, as a replacement or as a further worker. The others are then past their first
  // barriers.
  bool is_recovery;
  // The address that it goes by.
  char host[256];
} pslite_identity;

// One line of a node's log. It and its texts are valid during the handler's call.
typedef struct pslite_log_record {
  // When it was logged, in milliseconds since 1970.
  uint64_t time_ms;
  // The job's id, or 0 while that is not known.
  uint64_t job;
  // A `PSLITE_LOG_*`.
  int32_t level;
  // Such as `worker 3`. Until the job is complete it is only the role, and before the start it is empty.
  const char *node;
  // The text, in UTF-8. Peers supply parts of it, so it may hold newlines and other control characters.
  const char *message;
  // The line as standard error would get it, in the node's `PS_LOG_FORMAT` and without the newline.
  const char *line;
} pslite_log_record;

// Takes one line.
typedef void (*pslite_log_handler)(void *context, const struct pslite_log_record *record);

// The latest process of one rank. It and its texts are valid during the visitor's call.
typedef struct pslite_member {
  // The node's id.
  int32_t id;
  // A `PSLITE_ROLE_*`.
  int32_t role;
  // Counts from 0 among the nodes of its role.
  int32_t rank;
  // Counts the processes that have had this id, from 1 on.
  uint32_t incarnation;
  // A `PSLITE_MEMBER_*`. Later releases may add states.
  int32_t state;
  // Its host's name.
  const char *host;
  // The address that it goes by. It is empty if there is none.
  const char *address;
} pslite_member;

// Is shown one member.
typedef void (*pslite_member_visitor)(void *context, const struct pslite_member *member);

// One change of a job's membership.
typedef struct pslite_change {
  // A `PSLITE_CHANGE_*`. Later releases may add kinds.
  int32_t kind;
  // The id of the node that has come or gone.
  int32_t id;
  // Its `PSLITE_ROLE_*`.
  int32_t role;
  // Its rank.
  int32_t rank;
  // Counts the processes that have had this id, up to the one that has come or gone.
  uint32_t incarnation;
} pslite_change;

// Hears of one change, which is valid during the call.
typedef void (*pslite_change_handler)(void *context, const struct pslite_change *change);

// Gives the value of a setting, or null if it is unset. The text must last until the next call.
typedef const char *(*pslite_lookup)(void *context, const char *name);

// Keys and their values.
typedef struct pslite_pairs {
  // In any order, and repeats are allowed. A request is copied first unless each server's keys are together.
  const uint64_t *keys;
  // The number of keys.
  size_t key_count;
  // The values of all keys, one key's after another's.
  const void *vals;
  // The bytes of all values.
  size_t val_bytes;
  // How many values each key has.
  const int32_t *lens;
  // The number of keys, or 0 if all have equally many values.
  size_t len_count;
  // Where the values are.
  struct pslite_memory memory;
} pslite_pairs;

// One server's share of a request.
typedef struct pslite_slice {
  // The server's rank.
  uint32_t rank;
  // What the server is sent.
  struct pslite_pairs pairs;
} pslite_slice;

// Gives an output that was empty room for `count` elements, and returns it. Null fails the request.
typedef void *(*pslite_grow)(void *context, size_t count);

// An array that a pull writes to.
typedef struct pslite_output {
  // The first element. The array may be the memory that the request pushes.
  void *data;
  // The number of elements.
  size_t count;
  // Is called once the replies are in, if `count` is 0. May be null.
  pslite_grow grow;
} pslite_output;

// Is called once, on the customer's callback thread, when a request has finished. If the status is an error,
// `pslite_last_error` has its message.
typedef void (*pslite_callback)(void *context, pslite_status status);

// A push, a pull or both. Start from zeros. The arrays that it points to stay in use until it has finished.
typedef struct pslite_request {
  // Whether to send values.
  bool push;
  // Whether to ask for values.
  bool pull;
  // Whether `slices` says what each server gets. Otherwise the keys' ranges do.
  bool is_sliced;
  // A `PSLITE_TYPE_*`. The request fails if the server's values are of another numeric type.
  uint8_t value_type;
  // ps-lite's `DeviceType` of the device that the values are meant for, or 0. The server's handler gets it.
  uint8_t dst_device_type;
  // The number of the device that the values are meant for. The server's handler gets it.
  int8_t dst_device_id;
  // Any number, for the server's handler.
  int32_t cmd;
  // A request of higher priority overtakes lower ones that are still queued.
  int32_t priority;
  // The size of one value.
  size_t value_bytes;
  // What is sent. A pull alone sends only the keys.
  struct pslite_pairs pairs;
  // Each server's share, if `is_sliced`. The list is read during the call.
  const struct pslite_slice *slices;
  // The length of `slices`.
  size_t slice_count;
  // Where the replies' values go, in the order of the keys. It may be longer than they are.
  struct pslite_output vals;
  // Where the output `vals` is. On a GPU it does not grow.
  struct pslite_memory vals_memory;
  // Where the replies' lengths go, one for each key. All zeros if they are not wanted.
  struct pslite_output lens;
  // Unless it is null, gets the number of values pulled.
  size_t *received;
  // Is given to `callback`, `release` and the outputs' `grow`.
  void *context;
  // Is called when the request has finished, but not if `pslite_submit` fails. May be null.
  pslite_callback callback;
  // Is called last, also if `pslite_submit` fails. May be null.
  pslite_release release;
} pslite_request;

// A list of ids.
typedef struct pslite_ids {
  // Not null.
  const int32_t *ids;
  // The length of `ids`.
  size_t count;
} pslite_ids;

// The job as a node has found it. Its lists have the ids of instances.
typedef struct pslite_layout {
  // The node's place.
  struct pslite_identity identity;
  // Whether workers may join and leave. `pslite_instance_members` then has the current ones, and `groups` does not.
  bool is_elastic;
  // Every worker's rank is below it.
  int32_t max_workers;
  // The id of each of the node's own instances.
  struct pslite_ids own;
  // The members of each group, by its number. The list for 0 is empty.
  struct pslite_ids groups[8];
} pslite_layout;

// Is shown a node's layout, which is valid during the call, or null when a new start makes the last one stale. It runs
// under a lock, so it must not call a `pslite_runtime_*` or `pslite_instance_*` function.
typedef void (*pslite_layout_visitor)(void *context, bool is_joint_worker, const struct pslite_layout *layout);

// The nodes that a call has ended.
typedef struct pslite_ended {
  // The only node of the process, or the server of a joint one.
  bool main_node;
  // The worker of a joint process.
  bool joint_worker;
} pslite_ended;

// One of the `DMLC_GROUP_SIZE` instances of a runtime's node: what C++ calls a `Postoffice`. The `pslite_instance_*`
// functions take and give the ids of instances, where all others count nodes.
typedef struct pslite_instance {
  // From `pslite_runtime_new`.
  const struct pslite_runtime *runtime;
  // Whether its node is the worker of a joint process. Otherwise it is the server of one, or the only node of any other.
  bool is_joint_worker;
  // Counts from 0. Only instance 0 starts and ends its node.
  uint8_t index;
} pslite_instance;

// A node's counters. Totals run from its start, and bytes are those of keys, values, lengths and bodies.
typedef struct pslite_statistics {
  // Requests and replies given to links.
  uint64_t messages_sent;
  // Requests and replies that have arrived whole.
  uint64_t messages_received;
  // The bytes of the messages sent.
  uint64_t bytes_sent;
  // The bytes of the messages received.
  uint64_t bytes_received;
  // The memory that the node's pool holds, in use or not.
  uint64_t pool_bytes;
  // How much of the pool is in use, by the library or in arrays that the program keeps.
  uint64_t pool_used_bytes;
  // How often a pool, queue or table has grown. It stands still once the node is warm.
  uint64_t growths;
  // This node's requests that have not finished.
  uint64_t requests_pending;
  // Requests that have arrived and wait for a handler.
  uint64_t requests_queued;
  // How often a link's TCP connection has broken and been made again.
  uint64_t reconnections;
  // The memory that is registered with RDMA devices, counted once for each. Their queues take some more.
  uint64_t registered_bytes;
  // How often memory has been registered besides the staging memory. It stands still once the node is warm.
  uint64_t registrations;
  // The bytes that RDMA links have copied to or from staging memory, frames too. The others moved in place.
  uint64_t rdma_staged_bytes;
  // The values that have left or reached this node's GPU memory by CUDA IPC.
  uint64_t gpu_ipc_bytes;
  // The values that an RDMA adapter has read from or written to this node's GPU memory in place.
  uint64_t gpu_rdma_bytes;
  // The values that have left or reached this node's GPU memory through host memory.
  uint64_t gpu_staged_bytes;
  // The host memory that this process has pinned for staging GPU values.
  uint64_t gpu_pinned_bytes;
  // The memory of this node's tensors that peers on its host can map.
  uint64_t tensor_shared_bytes;
  // The values that peers on this host have been given to copy from this node's tensors.
  uint64_t tensor_copied_bytes;
  // Room for the counters of later releases.
  uint64_t reserved[13];
} pslite_statistics;

// One data link. A text that does not apply is empty.
typedef struct pslite_link {
  // The id of the node at the other end.
  int32_t peer;
  // The peer's process id, as it reports it.
  int32_t peer_pid;
  // The peer's host name, as it reports it.
  const char *peer_host;
  // The name of its transport, such as "tcp", "rdma", "shm" or "zmq".
  const char *transport;
  // For shared memory, how large values go to the peer: "direct" or "ring". For RDMA, this end's ports, such as
  // "mlx5_0:1,mlx5_1:1".
  const char *path;
  // The network interface that has this end's address.
  const char *interface;
  // This end's address and port.
  const char *local_address;
  // The peer's address and port.
  const char *peer_address;
  // The interface's speed in Mbit/s, or 0 if its driver reports none.
  uint32_t rated_mbps;
  // How many TCP connections carry it side by side. 1 for any other transport.
  uint32_t flows;
  // The bytes of keys, values, lengths and bodies sent over this link.
  uint64_t bytes_sent;
  // The bytes of keys, values, lengths and bodies received over this link.
  uint64_t bytes_received;
  // Messages that wait to be sent or fetched.
  uint64_t backlog;
  // How often its TCP connection has broken and been made again.
  uint64_t reconnections;
  // Whether its connection has broken, and is being made again.
  bool is_broken;
} pslite_link;

// Is shown one link, which is valid during the call.
typedef void (*pslite_link_visitor)(void *context, const struct pslite_link *link);

// A request that waits for replies.
typedef struct pslite_pending {
  // The id of the app that has made it.
  int32_t app;
  // The customer id of the app that has made it.
  int32_t customer;
  // The number by which its app can wait for it.
  int32_t timestamp;
  // The request in words, such as "the push of key 7".
  const char *description;
  // How long it has waited, short by up to a second.
  uint64_t waited_ms;
  // The ids of the nodes that owe a reply.
  const int32_t *awaited;
  // The length of `awaited`.
  size_t awaited_count;
} pslite_pending;

// Is shown one request, which is valid during the call.
typedef void (*pslite_pending_visitor)(void *context, const struct pslite_pending *request);

// Is shown a checkpoint's name, which is valid during the call.
typedef void (*pslite_checkpoint_visitor)(void *context, const char *name);

// What a table is, which `docs/tables.md` explains. Start from `pslite_table_spec_of`.
typedef struct pslite_table_spec {
  // The number of values in a row. A dense parameter has none.
  size_t dim;
  // The `shape_len` lengths of a dense parameter, or null for a table of rows by id.
  const size_t *shape;
  size_t shape_len;
  // A `PSLITE_OPTIMIZER_*`, which says which of the next nine fields it reads.
  int32_t optimizer;
  double lr;
  double lr_decay;
  double initial_accumulator_value;
  double eps;
  double beta1;
  double beta2;
  double beta;
  double l1;
  double l2;
  // A `PSLITE_INITIALIZER_*`.
  int32_t initializer;
  double initializer_arguments[2];
  uint64_t seed;
  // How many steps a worker may be ahead of the slowest. 0 is synchronous training, and -1 is no bound.
  int32_t staleness;
  // A row that was not used for more than this many steps is dropped. 0 is never.
  uint32_t evict_after;
} pslite_table_spec;

// The options of `pslite serve`. Zeros give the defaults.
typedef struct pslite_serve_options {
  // The folder of checkpoints, which all servers must share. Null stands for "checkpoints".
  const char *checkpoints;
  // The bytes that this server's rows may take. 0 is no limit.
  uint64_t memory_limit;
  // How many threads its requests may use. 0 is one for each core.
  size_t threads;
  // On how many servers each row is kept. 0 stands for 1. Only that of server 0 counts, as for `fall_back`.
  size_t replicas;
  // Whether the job goes back to its last checkpoint when rows are gone, instead of failing.
  bool fall_back;
} pslite_serve_options;

// The call has succeeded.
#define PSLITE_OK 0

// A setting is missing or has a value that is not allowed.
#define PSLITE_ERROR_CONFIG 1

// The call's arguments or its timing break the rules. Nothing was sent.
#define PSLITE_ERROR_MISUSE 2

// The job has failed, and the message names the first cause.
#define PSLITE_ERROR_JOB_FAILED 3

// The request or barrier needs a node that has left. The job goes on.
#define PSLITE_ERROR_PEER_LEFT 4

// A server's reply does not fit the request. The job goes on.
#define PSLITE_ERROR_BAD_REPLY 5

// The node left, or the customer was closed, before the answer came.
#define PSLITE_ERROR_ABANDONED 6

// The operating system refused memory, a thread or a descriptor.
#define PSLITE_ERROR_SYSTEM 7

// The node that was asked has answered with an error, and the message has its reason. The job goes on.
#define PSLITE_ERROR_REJECTED 8

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Makes a customer, before or after the node's start. On a server or the scheduler, requests go to the
// customer whose id is its app id. A `bare` one speaks a protocol of its own through `pslite_node_send`.
pslite_status pslite_customer_new(struct pslite_node *node,
                                  int32_t app,
                                  int32_t id,
                                  bool bare,
                                  struct pslite_customer **customer);

// Makes one of the `DMLC_GROUP_SIZE` instances of a customer. Each has its own threads, and its requests go to
// the same instance on the other node.
pslite_status pslite_customer_new_instance(struct pslite_node *node,
                                           int32_t app,
                                           int32_t id,
                                           uint8_t instance,
                                           bool bare,
                                           struct pslite_customer **customer);

// Abandons the unfinished requests, and returns once their memory is not in use and no handler or callback
// runs, other than the caller. Until then, handlers and callbacks may still use the handle. Make no request afterwards.
void pslite_customer_close(struct pslite_customer *customer);

// Closes the customer, and gives the handle up.
void pslite_customer_free(struct pslite_customer *customer);

// States that the customer serves values of a `PSLITE_TYPE_*`, which have `value_bytes` each. Call it once, before a
// handler or a receive buffer is set.
//
// A push or pull is then rejected, and reaches no handler or receive buffer, if its values are of another numeric
// type or one of its arrays has no whole number of elements.
pslite_status pslite_customer_set_value_type(struct pslite_customer *customer,
                                             uint8_t value_type,
                                             size_t value_bytes);

// Sets or replaces the handler for a `PSLITE_HANDLES_*`. `release` may be null.
pslite_status pslite_customer_set_handler(struct pslite_customer *customer,
                                          int32_t handles,
                                          pslite_handler handler,
                                          void *context,
                                          pslite_release release);

// Has `count` threads call the customer's handler for data at once. One sender's requests are still handled one at a
// time and in order, and no call overlaps that of a command. The count starts at 1 and can only be raised, up to 256.
// A customer with several threads cannot have receive buffers.
pslite_status pslite_customer_set_handler_threads(struct pslite_customer *customer,
                                                  uint32_t count);

// Sends a command to `target`, an id or a group. The body is copied.
pslite_status pslite_command(struct pslite_customer *customer,
                             int32_t head,
                             const void *body,
                             size_t body_bytes,
                             int32_t target,
                             int32_t *timestamp);

// Answers a request, from any thread. It waits for room in a queue past `PS_SEND_QUEUE_BYTES`. If `release` is
// null the arrays are copied, for which the call waits for their event. Otherwise they must stay valid until it is
// called. It is no error that the asker has left, or that the job has ended.
pslite_status pslite_respond(struct pslite_customer *customer,
                             const struct pslite_message *reply,
                             void *context,
                             pslite_release release);

// Answers a push, pull or command with an error, in place of `pslite_respond`. That request fails with
// `PSLITE_ERROR_REJECTED` and a message that has the reason, and the job goes on.
pslite_status pslite_reject(struct pslite_customer *customer,
                            const struct pslite_meta *request,
                            const char *reason);

// Blocks until a request has finished, and its callback too. Returns the request's status.
pslite_status pslite_wait(struct pslite_customer *customer, int32_t timestamp);

// Waits as `pslite_wait` does, but for no more than `seconds`, which may be 0 or infinite. If the request goes on after that,
// the status is `PSLITE_OK` and `is_finished` is false.
pslite_status pslite_wait_for(struct pslite_customer *customer,
                              int32_t timestamp,
                              double seconds,
                              bool *is_finished);

// Makes a timestamp for a request that the program sends itself. It finishes when the handler of replies has
// seen one from each node of `target`.
pslite_status pslite_customer_new_request(struct pslite_customer *customer,
                                          int32_t target,
                                          int32_t *timestamp);

// The replies counted for a request. A finished one keeps its count until some thousands more are made.
pslite_status pslite_customer_responses(struct pslite_customer *customer, int32_t timestamp, uint32_t *count);

// Counts replies that will never come, for a timestamp from `pslite_customer_new_request`.
pslite_status pslite_customer_add_responses(struct pslite_customer *customer,
                                            int32_t timestamp,
                                            uint32_t count);

// Hands the customer a copy of a message, as if it had arrived from `meta.peer`. It is an error if the job has
// no such node.
pslite_status pslite_customer_accept(struct pslite_customer *customer,
                                     const struct pslite_message *message);

// Sets, or with null removes, what hears of the errors of each node that governs the process: once of the
// job's failure, and of each other failed request that has a callback. It runs on a thread of the library.
void pslite_set_process_error_handler(pslite_error_handler handler, void *context);

// The number of the GPU that has this address, or -1 if none does or there is no driver. It loads the driver.
int32_t pslite_gpu_of(const void *address);

// Lets CUDA IPC and RDMA use this GPU memory in place, if it is from `cudaMalloc`. Undo that with
// `pslite_node_set_pinned` before the memory is freed.
pslite_status pslite_node_pin_gpu(struct pslite_node *node, const void *data, size_t bytes);

// Shows each path that the node has used to `visit`, on the calling thread.
pslite_status pslite_node_gpu_paths(const struct pslite_node *node,
                                    pslite_gpu_path_visitor visit,
                                    void *context);

// The place of a node that has started. The node keeps it after it has left.
pslite_status pslite_node_identity(const struct pslite_node *node, struct pslite_identity *identity);

// The keys that server `rank` of `servers` owns: from `begin` up to, and without, `end`.
pslite_status pslite_key_range(int32_t rank, int32_t servers, uint64_t *begin, uint64_t *end);

// The ids that `target`, an id or a group, stands for. Writes up to `capacity` of them, and counts all. Of an elastic
// job's workers, a group has the current ones.
pslite_status pslite_node_members(const struct pslite_node *node,
                                  int32_t target,
                                  int32_t *ids,
                                  size_t capacity,
                                  size_t *count);

// The nodes that have been silent for some seconds. Writes up to `capacity` ids, and counts all. The scheduler
// watches all others, and they watch it.
pslite_status pslite_node_silent(const struct pslite_node *node,
                                 uint32_t seconds,
                                 int32_t *ids,
                                 size_t capacity,
                                 size_t *count);

// Gives the node's later log lines to a handler in place of standard error, or with null stops that. Freeing the node
// stops it too. A slow call may outlast either, and `release` says when the context is free.
//
// The handler is called in order, on a thread that does nothing else, and may call the library. The lines that such a call
// causes go to standard error. While the handler is slow, about 1 MiB of lines is kept, and further ones are dropped and
// counted.
pslite_status pslite_node_on_log(struct pslite_node *node,
                                 pslite_log_handler handler,
                                 void *context,
                                 pslite_release release);

// For the C++ headers, before they abort: logs an error as a node that governs the process, or else as no node.
void pslite_log_last_words(const char *text);

// Whether workers may join and leave the job of a node that has started. Every worker's rank is below `max_workers`, which is
// `PS_MAX_WORKERS` in such a job. `pslite_node_members` gives the current workers.
pslite_status pslite_node_elasticity(const struct pslite_node *node,
                                     bool *is_elastic,
                                     int32_t *max_workers);

// Shows `visit` the latest process of each rank that has had one, by id, before it returns. The node must have started.
pslite_status pslite_node_membership(const struct pslite_node *node,
                                     pslite_member_visitor visit,
                                     void *context);

// Adds a handler for each change of the membership from now on, up to the barrier of `pslite_node_finalize`. The node must have
// started.
//
// The handler is called in order, on a thread that does nothing else, and may call the library. The node's end waits for a call
// that is under way. `release` says when the context is free, also after an error.
pslite_status pslite_node_on_change(struct pslite_node *node,
                                    pslite_change_handler handler,
                                    void *context,
                                    pslite_release release);

// A block from the pool of the customer's node. Once the pool is warm, this makes no heap allocation.
pslite_status pslite_alloc(struct pslite_customer *customer, size_t bytes, void **block);

// Frees a block from `pslite_alloc` or of a received message, on any thread and even after its node is freed.
void pslite_free(void *block);

// Pins memory, so that RDMA sends from it and pulls into it without a copy, or undoes that. Without RDMA it has no
// effect. What cannot be registered is copied, with one warning. Unpin memory before it is freed.
pslite_status pslite_node_set_pinned(struct pslite_node *node,
                                     const void *data,
                                     size_t bytes,
                                     bool is_pinned);

// From now on, the handler finds in these bytes the values that the worker with this id pushes with this first key,
// and `context` in `pslite_received`. They are pinned, and must stay valid until `release` is called. A longer push
// is rejected. `memory` is all zeros for the host's, and cannot have an event.
//
// A further call for the same worker and key replaces the buffer, also for the pushes that are queued.
pslite_status pslite_customer_receive_into(struct pslite_customer *customer,
                                           int32_t worker,
                                           uint64_t key,
                                           void *data,
                                           size_t bytes,
                                           struct pslite_memory memory,
                                           void *context,
                                           pslite_release release);

// Sends any message as it is. If `release` is null the arrays are copied, for which the call waits for their event.
// Otherwise they must stay valid until it is called with `context`.
pslite_status pslite_node_send(struct pslite_node *node,
                               const struct pslite_message *message,
                               void *context,
                               pslite_release release);

// Makes a node that has not started. Pass `PSLITE_ABI_VERSION`: a header that the library does not know is
// refused.
pslite_status pslite_node_new(uint32_t abi_version, struct pslite_node **node);

// Gives the handle up. The node goes once its customers are freed too.
//
// If it has not been finalized, the exit of the process ends it: in order with status 0, and else as a death. If the
// process goes on instead, a worker fails the job, after `PS_PEER_TIMEOUT` at the latest, and any other node leaves.
void pslite_node_free(struct pslite_node *node);

// Reads the settings, through `lookup` or else from the environment, and joins the job. Returns when the job
// is complete and this node's links work, without a barrier.
//
// Each further call, made while the first one waits, makes a worker count as one more of `DMLC_NUM_WORKER`. One that
// finds the job complete, or is made on another role, shares the node's place, and adds nothing to what barriers need.
pslite_status pslite_node_start(struct pslite_node *node,
                                pslite_lookup lookup,
                                void *context);

// Blocks until every node of a group has called it. `group` is a sum of 1 for the scheduler, 2 for the
// servers and 4 for the workers.
pslite_status pslite_node_barrier(struct pslite_node *node, int32_t group);

// Leaves the job. With `barrier`, it first waits until this node's requests are handled and every other node
// has finalized or left, and goes on serving meanwhile. The node has left even if the job has failed.
pslite_status pslite_node_finalize(struct pslite_node *node, bool barrier);

// Ends the part of one further `pslite_node_start`, by the barrier of `pslite_node_finalize` or without it.
// The node stays in the job. Starts that share its place are ended first, and wait for no barrier.
pslite_status pslite_node_finish_customer(struct pslite_node *node, bool barrier);

// `PSLITE_OK` until the node's part is over. Then `PSLITE_ERROR_JOB_FAILED`, or `PSLITE_ERROR_ABANDONED` if
// it has left in order.
pslite_status pslite_node_check(const struct pslite_node *node);

// Whether the calling thread is in a handler or callback of this node. `pslite_node_finalize` waits for all
// of those but its caller, though without `barrier` only for a second.
bool pslite_node_is_calling(const struct pslite_node *node);

// Fails the job on every node, naming this one and the reason.
pslite_status pslite_node_fail(struct pslite_node *node, const char *reason);

// Ends this node as a crash would, but with a reason. That fails the job, unless it waits for replacements.
pslite_status pslite_node_die(struct pslite_node *node, const char *reason);

// Sets what is called, once and on a thread of the library, if the job fails from now on. A node that governs the process
// refuses it: use `pslite_set_process_error_handler` there.
pslite_status pslite_node_on_failure(struct pslite_node *node,
                                     pslite_error_handler handler,
                                     void *context);

// Ties the process to this node, as the C++ API does. Call it before the start.
//
// At an exit, the node then leaves before the hooks and destructors that were set up earlier run. A callback runs only if
// its request has succeeded. Unless `pslite_set_process_error_handler` has set a handler, a failure ends the process
// where the program could not otherwise notice it; `docs/failures.md` has the table.
//
// It replaces the handler of `pslite_node_on_failure`.
pslite_status pslite_node_govern_process(struct pslite_node *node);

// Whether `exit` has made a node leave. The errors that calls return from then on need no reporting.
bool pslite_process_is_exiting(void);

// Asks the scheduler how many barriers of a group have ended, without those of C++'s `Start` and of finalizing. The next one
// waits for this node if it is in the group, so the count stays true until then. It is an error over ZeroMQ.
pslite_status pslite_node_barriers_passed(struct pslite_node *node,
                                          int32_t group,
                                          uint64_t *count);

// Stores a small value with the job, in place of any of this name, and returns once the scheduler has it. Other nodes see it
// after their next barrier with this one at the latest, and those that join later see it from their start. All values and their
// names may take 64 KiB. It is an error over ZeroMQ.
pslite_status pslite_node_store(struct pslite_node *node,
                                const char *name,
                                const void *value,
                                size_t size);

// Reads the value of this name. Writes up to `capacity` of its bytes, and counts all in `size`. If no node has stored one,
// `was_found` is false and the size is 0.
pslite_status pslite_node_stored(const struct pslite_node *node,
                                 const char *name,
                                 void *value,
                                 size_t capacity,
                                 size_t *size,
                                 bool *was_found);

// Starts a request, from any thread. It waits only for room in a queue past `PS_SEND_QUEUE_BYTES`. One that
// reaches no server finishes, with its callback, before the call returns.
pslite_status pslite_submit(struct pslite_customer *customer,
                            const struct pslite_request *request,
                            int32_t *timestamp);

// Starts a request as `pslite_submit` does, and says when the arrays that it sends can be freed, which may be long
// before the answer comes.
//
// `release_inputs` is called with `inputs` once those of `pairs` and `slices` have been delivered, or if the job has
// recovery or the call fails, when the request is over. The keys in `pairs` of a request that pulls stay in use until
// it has finished, unless there is only one and the output has no event. `is_view` says that the program keeps the values anyway, so that they do not count against
// `PS_SEND_QUEUE_BYTES`.
pslite_status pslite_submit_lending(struct pslite_customer *customer,
                                    const struct pslite_request *request,
                                    void *inputs,
                                    pslite_release release_inputs,
                                    bool is_view,
                                    int32_t *timestamp);

// Makes the runtime that the C++ headers stand on, and starts nothing. A program in C needs none: it has `pslite_node_new`.
//
// The nodes read their settings through `lookup`, govern the process, and show their layouts to `visit`. Both functions
// get `context`, for the rest of the process's life. A bad `abi_version` is an error of each call that needs a node.
const struct pslite_runtime *pslite_runtime_new(uint32_t abi_version,
                                                pslite_lookup lookup,
                                                pslite_layout_visitor visit,
                                                void *context);

// Whether the process was started in the joint role. Outside a job, whether `DMLC_ROLE` names that role.
bool pslite_runtime_is_joint(const struct pslite_runtime *runtime);

// Ends a customer's part, and for customer 0 all nodes of the process, as `pslite_node_finalize` does. A failed job is no
// error here: the nodes have logged it, and see to the exit status.
struct pslite_ended pslite_runtime_finalize(const struct pslite_runtime *runtime,
                                            int32_t customer,
                                            bool barrier);

// Ends a running node of the process as `pslite_node_die` does. Returns whether there is one.
bool pslite_runtime_die(const struct pslite_runtime *runtime, const char *reason);

// Does what `pslite_node_on_log` does, for the runtime's present and later nodes.
pslite_status pslite_runtime_on_log(const struct pslite_runtime *runtime,
                                    pslite_log_handler handler,
                                    void *context,
                                    pslite_release release);

// Joins the job for a customer, in a `PSLITE_ROLE_*`, and exports `DMLC_RANK`. A rank of -1 is that of the settings,
// or any. With `barrier` it then waits for all nodes, unless it comes to a running job or shares its node's place.
pslite_status pslite_instance_start(const struct pslite_instance *instance,
                                    int32_t customer,
                                    int32_t role,
                                    int32_t rank,
                                    bool barrier);

// Ends a customer's part in this instance's node, and for customer 0 that node. Returns whether this call has ended it.
bool pslite_instance_finalize(const struct pslite_instance *instance,
                              int32_t customer,
                              bool barrier);

// A new handle of the node that has started, or that the next start will start. Give it to `pslite_node_free`.
pslite_status pslite_instance_node(const struct pslite_instance *instance,
                                   struct pslite_node **node);

// Whether the instance's node is in a running job.
bool pslite_instance_is_ready(const struct pslite_instance *instance);

// The rank that the latest start of the instance's node has asked for, or -1.
int32_t pslite_instance_preferred_rank(const struct pslite_instance *instance);

// Shows the node's layout to the runtime's visitor, if the job is complete and it has not been shown. A start shows it too,
// but a handler may run before that has returned.
void pslite_instance_find_layout(const struct pslite_instance *instance);

// Blocks until every node of a group has called it, each through one of its instances. An instance's id is no barrier.
// Nor is a group of one node, unless the job is elastic or waits for replacements.
pslite_status pslite_instance_barrier(const struct pslite_instance *instance,
                                      int32_t group);

// The instances that `target`, an instance's id or a group, stands for now. Writes up to `capacity` ids, and counts all.
pslite_status pslite_instance_members(const struct pslite_instance *instance,
                                      int32_t target,
                                      int32_t *ids,
                                      size_t capacity,
                                      size_t *count);

// The first instance of each node that `pslite_node_silent` gives. Writes up to `capacity` ids, and counts all.
pslite_status pslite_instance_silent(const struct pslite_instance *instance,
                                     uint32_t seconds,
                                     int32_t *ids,
                                     size_t capacity,
                                     size_t *count);

// Sets the `peer` and `instance` of a meta, whose `request` is set, for a message between this instance and `id`: another
// instance or a group. An instance reaches only those of its own index, but the scheduler answers all.
pslite_status pslite_instance_address(const struct pslite_instance *instance,
                                      int32_t id,
                                      struct pslite_meta *meta);

// Sends a message as `pslite_node_send` does, but its `meta.peer` is the id of an instance.
pslite_status pslite_instance_send(const struct pslite_instance *instance,
                                   const struct pslite_message *message,
                                   void *context,
                                   pslite_release release);

// Writes the plain spelling of a value of `DMLC_ROLE`, `DMLC_NUM_*`, `DMLC_GROUP_SIZE` or `PS_VERBOSE`, as a node would read it:
// `worker` for `"Worker" # GPU host`, and `2` for `2.0`. The text is empty if the value counts as unset. It fails if
// the value is a bad number, or the text and its NUL take more than `capacity` bytes.
pslite_status pslite_setting_canonical(const char *name,
                                       const char *value,
                                       char *text,
                                       size_t capacity);

// The node's counters, which are 0 before it starts.
pslite_status pslite_node_statistics(const struct pslite_node *node, struct pslite_statistics *statistics);

// Shows each of the node's data links to `visit`, by peer, on the calling thread.
pslite_status pslite_node_links(const struct pslite_node *node, pslite_link_visitor visit, void *context);

// Shows up to `limit` of the node's unanswered requests to `visit`, the oldest first, on the calling thread.
pslite_status pslite_node_pending(const struct pslite_node *node,
                                  size_t limit,
                                  pslite_pending_visitor visit,
                                  void *context);

// The message of the last error that this thread was given, by a call or in a callback. It is valid until
// the thread's next error.
const char *pslite_last_error(void);

// Gives a worker that has started access to tables.
pslite_status pslite_tables_new(struct pslite_node *node, struct pslite_tables **tables);

// Has the servers write all tables to the checkpoint of this name, which is no path. One worker's call is enough.
pslite_status pslite_tables_save(struct pslite_tables *tables,
                                 const char *name);

// Replaces the rows of each table that this checkpoint has. After an error, nothing has changed. If there is no such
// checkpoint, `was_found` is set to false, and where that is null it is an error.
pslite_status pslite_tables_load(struct pslite_tables *tables,
                                 const char *name,
                                 bool *was_found);

// Shows `visit` the checkpoint of each time that the tables have fallen back to one, the earliest first, before it returns. The
// pushes since that checkpoint were then undone.
pslite_status pslite_tables_fallbacks(struct pslite_tables *tables,
                                      pslite_checkpoint_visitor visit,
                                      void *context);

// Says that this worker pushes no more, so that tables with a bound on staleness stop waiting for it.
pslite_status pslite_tables_close(struct pslite_tables *tables);

// Gives the handle up. The tables that it has opened stay usable.
void pslite_tables_free(struct pslite_tables *tables);

// Opens a table. The first worker to do so makes it, and the others must state the same spec.
pslite_status pslite_table_open(struct pslite_tables *tables,
                                const char *name,
                                const struct pslite_table_spec *spec,
                                struct pslite_table **table);

// Writes a row for each id to `rows`, which has exactly that many values. Ids may come in any order, and may repeat.
pslite_status pslite_table_pull(struct pslite_table *table,
                                const int64_t *ids,
                                size_t id_count,
                                float *rows,
                                size_t value_count);

// Takes one step of the optimiser, with a row of gradients for each id. Those of a repeated id are summed.
pslite_status pslite_table_push(struct pslite_table *table,
                                const int64_t *ids,
                                size_t id_count,
                                const float *gradients,
                                size_t value_count);

// Overwrites the values of rows. That is no step, and leaves the optimiser's state alone.
pslite_status pslite_table_set(struct pslite_table *table,
                               const int64_t *ids,
                               size_t id_count,
                               const float *rows,
                               size_t value_count);

// Sets the learning rate of the later pushes through this handle.
pslite_status pslite_table_set_lr(struct pslite_table *table, double lr);

// Gives the number of rows that the servers keep of a table that is not dense.
pslite_status pslite_table_count_rows(struct pslite_table *table, uint64_t *rows);

// Gives the number of steps that a table has taken, with those of a checkpoint that was loaded.
pslite_status pslite_table_count_steps(struct pslite_table *table, uint64_t *steps);

// Gives the handle up. The servers keep the table.
void pslite_table_free(struct pslite_table *table);

// Has a server that has started keep tables, as `pslite serve` does, until its node is freed. Null `options` are the defaults.
// In a replacement, it returns once the rows are back.
pslite_status pslite_tables_serve(struct pslite_node *node,
                                  const struct pslite_serve_options *options);

// The spec of an asynchronous table with this optimiser, and the defaults that Rust and Python have.
struct pslite_table_spec pslite_table_spec_of(size_t dim, int32_t optimizer, double lr);

// Makes a tensor of zeros on a node that has started. That takes system calls, so keep it for many requests.
pslite_status pslite_tensor_new(struct pslite_node *node, size_t bytes, struct pslite_tensor **tensor);

// A tensor's bytes, which start at a multiple of `PSLITE_ALIGNMENT`.
void *pslite_tensor_data(const struct pslite_tensor *tensor);

// Frees a tensor that no request uses, on any thread and even after its node is freed.
void pslite_tensor_free(struct pslite_tensor *tensor);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* PS_C_API_H_ */
