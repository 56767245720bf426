// NOLINTNEXTLINE(bugprone-reserved-identifier): selects the C library's features
#define _XOPEN_SOURCE 700

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../testing.h"
#include "os/disk.h"

// Each test runs in a new folder.
static int enter(void **state) {
  char *folder = *state = strdup("/tmp/dunlin é XXXXXX");
  return !folder || !mkdtemp(folder) || chdir(folder);
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *walk) {
  (void)status, (void)kind, (void)walk;
  return remove(path);
}

static int leave(void **state) {
  int failed = chdir("/") || nftw(*state, remove_one, 8, FTW_DEPTH | FTW_PHYS);
  free(*state);
  return failed;
}

static void a_write_replaces_a_file_and_leaves_nothing_else(void **state) {
  (void)state;
  dn_buf contents = {0}, names = {0};
  assert_true(dn_disk_write_file("a/b/c", "the old text", 12, NULL));
  dn_disk_file *old = dn_disk_open("a/b/c", DN_OS_READ, NULL, NULL);
  assert_true(dn_disk_write_file("a/b/c", "new", 3, NULL) && dn_disk_read_file("a/b/c", &contents, NULL));
  assert_string_equal(contents.data, "new");
  assert_true(dn_disk_read(old, 4, contents.data, 3, NULL));
  assert_string_equal(contents.data, "old");

  dunlin_error err;
  assert_false(dn_disk_write_file("a/b", "x", 1, &err));
  assert_non_null(strstr(err.message, "a/b"));
  dn_disk_list(".", &names);
  assert_int_equal(names.size, sizeof "a/b/c");
  assert_string_equal(names.data, "a/b/c");
  dn_disk_close(old);
  dn_buf_free(&contents);
  dn_buf_free(&names);
}

static void reads_reach_past_4_gib_and_notice_a_cut(void **state) {
  (void)state;
  uint64_t hole = (uint64_t)5 << 30, size;
  dn_disk_file *file = dn_disk_open("sparse", DN_OS_APPEND, NULL, NULL);
  assert_true(file && !truncate("sparse", (off_t)hole) && dn_disk_append(file, "end", 3, NULL));
  assert_true(dn_os_look("sparse", &size) == DN_OS_FILE && size == hole + 3);
  char text[5] = "";
  dunlin_error err;
  assert_true(dn_disk_read(file, hole, text, 3, &err));
  assert_string_equal(text, "end");
  assert_false(dn_disk_read(file, hole, text, 4, &err));
  assert_non_null(strstr(err.message, "cut short"));
  dn_disk_close(file);
}

static void the_cache_folder_is_created(void **state) {
  (void)state;
  dn_buf path = {0};
  assert_false(unsetenv("XDG_CACHE_HOME") || unsetenv("HOME") || dn_disk_cache_dir(&path));
  assert_true(!setenv("HOME", "home", 1) && dn_disk_cache_dir(&path));
  assert_string_equal(path.data, "home/.cache/dunlin");
  dn_buf_truncate(&path, 0);
  assert_true(!setenv("XDG_CACHE_HOME", "~/other", 1) && dn_disk_cache_dir(&path));
  assert_string_equal(path.data, "home/other/dunlin");
  assert_int_equal(access(path.data, W_OK), 0);
  dn_buf_free(&path);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(a_write_replaces_a_file_and_leaves_nothing_else, enter, leave),
      cmocka_unit_test_setup_teardown(reads_reach_past_4_gib_and_notice_a_cut, enter, leave),
      cmocka_unit_test_setup_teardown(the_cache_folder_is_created, enter, leave),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
