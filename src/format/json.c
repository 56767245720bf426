#include "format/json.h"

yyjson_doc *dn_json_parse(dn_str text, dunlin_error *err) {
  yyjson_read_err problem;
  yyjson_doc *doc = yyjson_read_opts((char *)text.data, text.size, YYJSON_READ_ALLOW_INF_AND_NAN, NULL, &problem);
  if (yyjson_is_obj(yyjson_doc_get_root(doc))) return doc;
  if (doc)
    dn_error_set(err, DUNLIN_ERROR_FORMAT, "not a JSON object");
  else if (problem.code == YYJSON_READ_ERROR_MEMORY_ALLOCATION)
    (void)dn_out_of_memory(err);
  else if (problem.code == YYJSON_READ_ERROR_UNEXPECTED_END || !text.size)
    dn_error_set(err, DUNLIN_ERROR_FORMAT, "the JSON is cut short after %zu bytes", text.size);
  else
    dn_error_set(err, DUNLIN_ERROR_FORMAT, "bad JSON at byte %zu: %s", problem.pos, problem.msg);
  yyjson_doc_free(doc);
  return NULL;
}

void dn_json_step(dn_json_scan *scan, char c) {
  if (scan->escaped)
    scan->escaped = false;
  else if (c == '"')
    scan->in_string = !scan->in_string;
  else if (scan->in_string)
    scan->escaped = c == '\\';
  else
    scan->depth += (c == '{' || c == '[') - (c == '}' || c == ']');
}
