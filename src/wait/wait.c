#include "wait/wait.h"

#include <string.h>

bool dn_wait_compiled(const dn_ops *ops, dunlin_error *err) {
  while (dn_ops_check(ops, NULL) && !dn_ops_compiled(ops)) dn_gpu_wait(ops->gpu);
  return dn_ops_check(ops, err);
}

const void *dn_wait_mapped(const dn_ops *ops, const dn_buffer *readback) {
  while (dn_ops_check(ops, NULL) && !dn_gpu_mapped(readback)) dn_gpu_wait(ops->gpu);
  return dn_ops_check(ops, NULL) ? dn_gpu_mapped(readback) : NULL;
}

void dn_wait_uploaded(dn_uploader *uploader, const void *const *files) {
  const dn_ops *ops = uploader->plan.ops;
  while (dn_ops_check(ops, NULL) && !dn_upload_done(uploader)) {
    dn_range range;
    void *to = dn_upload_next(uploader, &range);
    if (to) {
      memcpy(to, (const char *)files[range.file] + range.offset, range.size);
      dn_upload_commit(uploader);
    } else {
      dn_gpu_wait(ops->gpu);
    }
  }
}
