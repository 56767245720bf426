// One model repository on the Hugging Face hub, and its folder in the cache that huggingface_hub also uses:
//
//   models--OWNER--NAME/refs/main              the commit
//                       trees/COMMIT.json      its files, with their sizes and hashes
//                       blobs/HASH             a file's contents
//                       snapshots/COMMIT/PATH  a link to those
//   .locks/models--OWNER--NAME/HASH.lock       held while the blob is written
#pragma once

#include "format/json.h"
#include "native/http.h"

enum { DN_SHA1_DIGITS = 40, DN_SHA256_DIGITS = 64 };

typedef struct {
  const char *path;
  const char *blob; // its hash; NULL if the file is known only from the snapshot
  uint64_t size;
} dn_repo_file;

typedef struct {
  const char *id; // "owner/name"
  const char *endpoint, *token, *cache, *folder;
  dunlin_progress progress;
  bool offline;  // the environment forbids the network
  dn_http *http; // NULL until the hub has been asked; until then nothing is downloaded

  char commit[DN_SHA1_DIGITS + 1];
  dn_buf files; // of dn_repo_file: all that the commit has, if `listed`, or else those of the snapshot
  bool listed;

  dn_arena arena;
  bool out_of_memory; // sticky; it overrules any other failure
} dn_repo;

// Checks the id and reads the environment. Close the repository whether or not this succeeds.
bool dn_repo_open(dn_repo *repo, dn_str id, dunlin_error *err);
void dn_repo_close(dn_repo *repo);

// Each sets the commit and the files. The first is false if the cache has no commit.
bool dn_repo_list_cached(dn_repo *repo);
bool dn_repo_list_remote(dn_repo *repo, dunlin_error *err);
// Puts a file into the snapshot, if the commit has it. It is a dn_place's `fetch`.
bool dn_repo_fetch(void *repo, const char *path, dunlin_error *err);
// Makes the commit the one that the cache gives from now on.
bool dn_repo_adopt(dn_repo *repo, dunlin_error *err);

// Formats into the repository's arena. Out of memory it gives "", which names no file and no URL.
const char *dn_repo_text(dn_repo *repo, const char *format, ...) DN_PRINTF(2, 3);
// Runs a request with the token, if the URL is the hub's, and says what a refusal means. `what` starts the message.
bool dn_repo_get(dn_repo *repo, dn_http_get *get, const char *what, dunlin_error *err);

static inline size_t dn_repo_file_count(const dn_repo *repo) { return repo->files.size / sizeof(dn_repo_file); }
static inline const dn_repo_file *dn_repo_files(const dn_repo *repo) { return (dn_repo_file *)repo->files.data; }
const dn_repo_file *dn_repo_find(const dn_repo *repo, const char *path);
