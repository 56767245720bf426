#include "format/names.h"

#include <string.h>

bool dn_check_stand_in(dn_str head, dunlin_error *err) {
  while (head.size && head.data[0] && strchr(" \t\r\n\xef\xbb\xbf", head.data[0]))
    head = (dn_str){head.data + 1, head.size - 1};
  if (dn_has_prefix_in_any_case(head, "<!doctype") || dn_has_prefix_in_any_case(head, "<html") ||
      dn_has_prefix_in_any_case(head, "<?xml"))
    return dn_fail(err, DUNLIN_ERROR_FORMAT, "this is an HTML page, not the file itself");
  if (dn_has_prefix_in_any_case(head, "version https://git-lfs"))
    return dn_fail(err, DUNLIN_ERROR_FORMAT, "this is a Git LFS pointer, not the file itself");
  return true;
}

bool dn_name_stays_inside(dn_str name) {
  size_t dots = 0, length = 0; // of the current part
  for (size_t i = 0; i <= name.size; i++) {
    unsigned char c = i < name.size ? (unsigned char)name.data[i] : '/';
    if (c < ' ' || c == '\\' || c == ':' || (c == '/' && dots == length)) return false;
    dots = c == '/' ? 0 : dots + (c == '.');
    length = c == '/' ? 0 : length + 1;
  }
  return true;
}

bool dn_name_split(const char *name, size_t *stem, uint32_t *part, uint32_t *parts) {
  static const char pattern[] = "-#####-of-#####.gguf";
  if (strlen(name) < strlen(pattern)) return false;
  size_t start = strlen(name) - strlen(pattern);
  uint64_t digits = 0;
  for (size_t i = 0; pattern[i]; i++) {
    char c = name[start + i];
    if (pattern[i] == '#' ? c < '0' || c > '9' : c != pattern[i]) return false;
    if (pattern[i] == '#') digits = digits * 10 + (uint64_t)(c - '0');
  }
  *stem = start;
  *part = (uint32_t)(digits / 100000);
  *parts = (uint32_t)(digits % 100000);
  return true;
}

size_t dn_name_folder(const char *name) {
  const char *slash = strrchr(name, '/');
  return slash ? (size_t)(slash - name) + 1 : 0;
}

size_t dn_name_export_root(const char *name, size_t folder) {
  size_t above = folder - DN_MIN(folder, strlen("onnx/"));
  bool nested = folder - above == strlen("onnx/") && strncmp(name + above, "onnx", 4) == 0;
  return nested && (!above || strchr("/\\", name[above - 1])) ? above : folder;
}
