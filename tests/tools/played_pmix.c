// Stands in for libpmix in rank 0 of a job whose other ranks do not exist. At the end it prints how many
// look-ups it has answered, and how many ranks it has listed. The environment describes the job:
//
//   PLAYED_NODES    The number of nodes, each of 128 ranks.
//   PLAYED_LAYOUT   "mapping" for blocks and a PMIX_ANL_MAP, as under Slurm. "block" or "cyclic" for none.
#include <pmix.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ranks_per_node = 128, most_keys = 16 };

static unsigned nodes, look_ups, ranks_listed, key_count;
static const char* layout;
static char *keys[most_keys], *values[most_keys];

static unsigned rank_on(unsigned node, unsigned index) {
  return strcmp(layout, "cyclic") == 0 ? index * nodes + node : node * ranks_per_node + index;
}

static pmix_status_t answer(pmix_value_t** place, pmix_value_t value) {
  *(*place = malloc(sizeof value)) = value;
  return PMIX_SUCCESS;
}

pmix_status_t PMIx_Init(pmix_proc_t* self, pmix_info_t info[], size_t count) {
  nodes = (unsigned)atoi(getenv("PLAYED_NODES"));
  layout = getenv("PLAYED_LAYOUT");
  if (getenv("PMIX_MCA_gds") != NULL) return PMIX_ERR_NOMEM;  // The real "hash" takes 2 KB for each rank.
  *self = (pmix_proc_t){"played", 0};
  return PMIX_SUCCESS;
}

pmix_status_t PMIx_Put(pmix_scope_t scope, const char key[], pmix_value_t* value) {
  if (key_count == most_keys) return PMIX_ERR_NOMEM;
  keys[key_count] = strdup(key);
  values[key_count++] = strdup(value->data.string);
  return PMIX_SUCCESS;
}

pmix_status_t PMIx_Get(const pmix_proc_t* process, const char key[], const pmix_info_t info[], size_t count,
                       pmix_value_t** value) {
  ++look_ups;
  unsigned node = 0;
  for (size_t i = 0; i < count; ++i) {
    if (strcmp(info[i].key, PMIX_HOSTNAME) == 0) node = (unsigned)atoi(info[i].value.data.string);
  }
  if (strcmp(key, PMIX_JOB_SIZE) == 0)
    return answer(value, (pmix_value_t){PMIX_UINT32, {.uint32 = nodes * ranks_per_node}});
  if (strcmp(key, PMIX_LOCAL_SIZE) == 0)
    return answer(value, (pmix_value_t){PMIX_UINT32, {.uint32 = ranks_per_node}});
  if (strcmp(key, PMIX_LOCALLDR) == 0)
    return answer(value, (pmix_value_t){PMIX_PROC_RANK, {.rank = rank_on(node, 0)}});
  if (strcmp(key, PMIX_ANL_MAP) == 0 && strcmp(layout, "mapping") == 0) {
    char text[64];
    snprintf(text, sizeof text, "(vector,(0,%u,%d))", nodes, ranks_per_node);
    return answer(value, (pmix_value_t){PMIX_STRING, {.string = strdup(text)}});
  }
  // Every rank has published what rank 0 has.
  if (strncmp(key, "verbena-fabrics-", strlen("verbena-fabrics-")) == 0) key = "verbena-fabrics-0";
  if (strncmp(key, "verbena-card-", strlen("verbena-card-")) == 0) key = "verbena-card-0";
  for (unsigned i = 0; i < key_count; ++i) {
    if (strcmp(key, keys[i]) == 0)
      return answer(value, (pmix_value_t){PMIX_STRING, {.string = strdup(values[i])}});
  }
  return PMIX_ERR_NOT_FOUND;
}

// A node's name is its number. They are listed from the last, since PMIx promises no order.
pmix_status_t PMIx_Resolve_nodes(const pmix_nspace_t job, char** names) {
  char* end = *names = malloc(12 * (size_t)nodes);
  for (unsigned node = nodes; node-- > 0;) end += sprintf(end, node != 0 ? "%u," : "%u", node);
  return PMIX_SUCCESS;
}

pmix_status_t PMIx_Resolve_peers(const char* name, const pmix_nspace_t job, pmix_proc_t** peers,
                                 size_t* count) {
  *peers = calloc(*count = ranks_per_node, sizeof **peers);
  for (unsigned i = 0; i < ranks_per_node; ++i) (*peers)[i].rank = rank_on((unsigned)atoi(name), i);
  ranks_listed += ranks_per_node;
  return PMIX_SUCCESS;
}

pmix_status_t PMIx_Commit(void) { return PMIX_SUCCESS; }
pmix_status_t PMIx_Fence(const pmix_proc_t processes[], size_t size, const pmix_info_t info[], size_t count) {
  return PMIX_SUCCESS;
}

pmix_status_t PMIx_Finalize(const pmix_info_t info[], size_t count) {
  fprintf(stderr, "played: %u look-ups, %u ranks listed\n", look_ups, ranks_listed);
  return PMIX_SUCCESS;
}
