#include "native/gpu.h"

#include "os/disk.h"

// A private prefix, and a tree installed from one, have Mesa's drivers beside their C library. They are slow to load,
// so the Vulkan loader hears of them only when the system's give no adapter. Returns whether this call told it.
static bool offer_spare_drivers(void) {
  dn_buf path = {0};
  bool known = dn_os_runtime_folder(&path);
  dn_buf_printf(&path, "/../dunlin-drivers");
  bool offered = known && !path.failed && dn_os_look(path.data, NULL) == DN_OS_FOLDER &&
                 dn_os_default_variable("VK_ADD_DRIVER_FILES", path.data);
  dn_buf_free(&path);
  return offered;
}

// Dawn prints warnings when it finds no driver, and its C API cannot stop that. Where no GPU exists, it is spared the
// attempt.
static void skip_hopeless_search(void) {
  if (!dn_os_look("/dev/dri", NULL) && !dn_os_look("/dev/nvidiactl", NULL) && !dn_os_look("/dev/dxg", NULL))
    offer_spare_drivers();
}

size_t dunlin_adapters(dunlin_adapter_info *adapters, size_t capacity) {
  skip_hopeless_search();
  size_t count = dn_gpu_adapters(adapters, capacity);
  return count || !capacity || !offer_spare_drivers() ? count : dn_gpu_adapters(adapters, capacity);
}

// Keys are long, so a file is named by two hashes of its key.
static bool shader_path(dn_str key, dn_buf *path) {
  uint64_t a = 0xcbf29ce484222325, b = key.size;
  for (size_t i = 0; i < key.size; i++) {
    a = (a ^ (uint8_t)key.data[i]) * 0x100000001b3;
    b = (b + a + (b >> 29)) * 0x9e3779b97f4a7c15;
  }
  if (!dn_disk_cache_dir(path)) return false;
  dn_buf_printf(path, "/shaders/%016llx%016llx", (unsigned long long)a, (unsigned long long)b);
  return !path->failed;
}

static size_t load_shader(void *user, dn_str key, void *value, size_t capacity) {
  (void)user;
  dn_buf path = {0};
  uint64_t size = 0;
  dn_disk_file *file = shader_path(key, &path) ? dn_disk_open(path.data, DN_OS_READ, &size, NULL) : NULL;
  if (!file || (value && size <= capacity && !dn_disk_read(file, 0, value, (size_t)size, NULL))) size = 0;
  dn_disk_close(file);
  dn_buf_free(&path);
  return (size_t)size;
}

// A cache that cannot be written only costs time.
static void store_shader(void *user, dn_str key, dn_str value) {
  (void)user;
  dn_buf path = {0};
  if (shader_path(key, &path)) dn_disk_write_file(path.data, value.data, value.size, NULL);
  dn_buf_free(&path);
}

dn_gpu *dn_native_gpu(dn_gpu_options options, dunlin_error *err) {
  options.store = (dn_shader_store){load_shader, store_shader};
  dunlin_error failure;
  skip_hopeless_search();
  dn_gpu *gpu = dn_gpu_open(&options, &failure);
  if (!gpu && failure.status == DUNLIN_ERROR_GPU && offer_spare_drivers()) gpu = dn_gpu_open(&options, &failure);
  if (!gpu) dn_fail_as(err, &failure);
  return gpu;
}
