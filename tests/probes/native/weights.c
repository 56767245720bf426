// weights_probe FILE < case.json: uploads tensors of that file to one matrix or vector, and writes what arrived as f32:
// the padded rows as the embedding kernel reads them; then four row lengths; the reads, bytes and dispatches that
// it took; and the bytes of the matrix. With "reference", it writes what the checks' plain C reads in the first tensor
// instead.
#include "../input.h"
#include "check/rig.h"
#include "format/settings.h"
#include "native/gpu.h"
#include "ops/linear.h"

static dn_type type_of(yyjson_val *object, const char *key) {
  dn_type type = DN_TYPE_COUNT - 1;
  while (type && !dn_str_is(string_of(object, key), dn_types[type].name)) type--;
  return type;
}

static dn_tensor tensor_of(yyjson_val *u, bool vector) {
  dn_tensor t = {type_of(u, "type"),
                 number_of(u, "rows"),
                 number_of(u, "cols"),
                 0,
                 number_of(u, "offset"),
                 .plus_one = number_of(u, "plus_one"),
                 number_of(u, "column_step"),
                 {number_of(u, "bits"), number_of(u, "block"), number_of(u, "scale_bytes"), number_of(u, "zeros")},
                 {0, number_of(u, "scales")},
                 {0, number_of(u, "zeros")}};
  if (number_of(u, "count")) t = (vector ? dn_values_of : dn_rows_of)(t, number_of(u, "first"), number_of(u, "count"));
  if (!number_of(u, "group")) return t;
  return (vector ? dn_values_every : dn_rows_every)(t, number_of(u, "phase"), number_of(u, "group"),
                                                    number_of(u, "period"));
}

static void put(double value) { (void)fwrite(&(float){(float)value}, sizeof(float), 1, stdout); }

static void put_buffer(dn_ops *ops, dn_slice buffer) {
  const void *bytes = dn_rig_read(ops, buffer);
  if (bytes) (void)fwrite(bytes, 1, buffer.size, stdout);
}

static dn_slice all_rows(dn_ops *ops, const dn_matrix *matrix) {
  dn_step_token *tokens = dn_ops_alloc(ops, matrix->rows, sizeof *tokens);
  for (uint32_t i = 0; tokens && i < matrix->rows; i++) tokens[i].id = i;
  dn_step step = {.on_gpu.tokens = dn_rig_floats(ops, (const void *)tokens, matrix->rows * sizeof *tokens / 4)};
  dn_slice rows = dn_ops_buffer(ops, 4ULL * matrix->rows * dn_padded(matrix->cols));
  dn_plan plan = {ops};
  dn_embed(&plan, &step, matrix, 1, dn_ops_buffer(ops, 16), rows);
  dn_rig_run(&plan, &(dn_step_shape){{[DN_TOKENS] = matrix->rows}});
  dn_plan_free(&plan);
  return rows;
}

static void upload(dn_ops *ops, yyjson_val *job, const char *file) {
  yyjson_val *uploads = yyjson_obj_get(job, "uploads");
  uint32_t rows = number_of(job, "rows"), vector = number_of(job, "vector");
  dn_tensor first = tensor_of(yyjson_arr_get_first(uploads), vector);
  ops->shard_rows = number_of(job, "shard_rows");
  dn_matrix matrix = dn_matrix_for(ops, &first, type_of(job, "quant"), rows, 32);
  dn_slice values = dn_ops_buffer(ops, 4ULL * dn_padded(rows)), lengths = dn_ops_buffer(ops, 16);
  dn_uploader uploader;
  dn_upload_start(&uploader, ops, number_of(job, "batch_bytes"));
  yyjson_arr_iter each = yyjson_arr_iter_with(uploads);
  for (yyjson_val *u; (u = yyjson_arr_iter_next(&each));)
    dn_upload_add(&uploader,
                  &(dn_upload){tensor_of(u, vector), vector ? NULL : &matrix, values, number_of(u, "first_row"),
                               number_of(u, "alternate"), number_of(u, "head_size"), number_of(u, "half_rotary"),
                               lengths, number_of(u, "length_slot")});
  size_t reads = 0;
  while (dn_upload_peek(&uploader, reads, &(dn_range){0})) reads++;
  double bytes = (double)uploader.bytes, dispatches = (double)dn_plan_size(&uploader.plan);
  dn_rig_upload(&uploader, file);
  put_buffer(ops, vector ? values : all_rows(ops, &matrix));
  put_buffer(ops, lengths);
  put((double)reads);
  put(bytes);
  put(dispatches);
  put((double)dn_matrix_bytes(&matrix, matrix.rows));
}

static bool run(yyjson_val *job, const char *file, dunlin_error *err) {
  if (number_of(job, "reference")) {
    dn_tensor t = tensor_of(yyjson_arr_get_first(yyjson_obj_get(job, "uploads")), false);
    for (uint32_t i = 0; i < t.rows * t.cols; i++) put(dn_stored_value(t.type, (const uint8_t *)file + t.offset, i));
    return true;
  }
  dn_gpu *gpu = dn_native_gpu((dn_gpu_options){.tier = DUNLIN_TIER_BASELINE, .checks = true}, err);
  if (!gpu) return false;
  dn_ops ops;
  dn_ops_start(&ops, gpu, dn_gpu_caps(gpu));
  upload(&ops, job, file);
  bool ok = dn_ops_check(&ops, err);
  dn_ops_end(&ops);
  dn_gpu_close(gpu);
  return ok;
}

int main(int argc, char **argv) {
  dn_buf file = {0}, text = {0};
  dunlin_error err = {0};
  yyjson_doc *job = dn_json_parse(read_all(stdin, &text), &err);
  bool ok = argc == 2 && job && run(yyjson_doc_get_root(job), read_all(fopen(argv[1], "rb"), &file).data, &err);
  if (!ok) (void)fprintf(stderr, "%s\n", err.message);
  yyjson_doc_free(job);
  dn_buf_free(&file);
  dn_buf_free(&text);
  return !ok;
}
