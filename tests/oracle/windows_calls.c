// Tries each function of src/os that needs no console, for test_systems.py. It runs in an empty folder.
// usage: windows_calls é€😀        with DUNLIN_PLACE=~/é€😀
#include <stdlib.h>
#include <string.h>
#include <winsock2.h>

#include "os/disk.h"

#define NAME "é€😀"
#define CHECK(fact) ((fact) ? (void)0 : (printf("line %d: %s\n", __LINE__, #fact), exit(1)))

static bool holds(const char *path, const char *text) {
  dn_buf contents = {0};
  return dn_disk_read_file(path, &contents, NULL) && strcmp(contents.data, text) == 0;
}

// As a download goes: it resumes, takes its name while it is open, and gets a link.
static void try_a_download(void) {
  uint64_t size;
  dn_disk_file *lock = dn_disk_open(NAME "\\.locks/a.lock", DN_OS_LOCK, NULL, NULL);
  dn_disk_file *part = dn_disk_open(NAME "/blobs/a.part", DN_OS_APPEND, &size, NULL);
  CHECK(lock && part && !size && dn_disk_append(part, "wrong", 5, NULL) && dn_disk_empty(part, NULL));
  CHECK(dn_disk_append(part, "one\n", 4, NULL));
  dn_disk_close(part);
  char text[5] = "";
  dunlin_error err;
  CHECK((part = dn_disk_open(NAME "/blobs/a.part", DN_OS_APPEND, &size, NULL)) && size == 4);
  CHECK(dn_disk_read(part, 1, text, 2, NULL) && strcmp(text, "ne") == 0 && dn_disk_append(part, "two", 3, NULL));
  CHECK(!dn_disk_read(part, 4, text, 4, &err) && strstr(err.message, "cut short"));
  CHECK(dn_disk_publish(part, NAME "/blobs/a", NULL));
  dn_disk_close(part);
  dn_disk_close(lock);
  CHECK(dn_disk_link("../../blobs/a", NAME "/snapshots/b/c", NULL) && holds(NAME "/snapshots/b/c", "one\ntwo"));

  dn_buf names = {0};
  dn_disk_list(NAME, &names);
  CHECK(names.size == sizeof "blobs/a" + sizeof "snapshots/b/c" && strcmp(names.data, "blobs/a") == 0);
}

static void try_paths(void) {
  char deep[400] = "";
  while (strlen(deep) < 300) strcat(deep, "a long name/");
  strcat(deep, NAME);
  CHECK(dn_disk_write_file(deep, "old", 3, NULL) && dn_disk_write_file(deep, "new", 3, NULL) && holds(deep, "new"));
  dn_os_remove(deep);
  CHECK(dn_os_look(deep, NULL) == DN_OS_ABSENT && dn_os_look("a long name/", NULL) == DN_OS_FOLDER);
  dunlin_error err;
  CHECK(!dn_disk_open(NAME, DN_OS_READ, NULL, &err) && strstr(err.message, "not a regular file"));
  CHECK(!dn_disk_open("absent", DN_OS_READ, NULL, &err) && strstr(err.message, "cannot open absent: File not found"));
  CHECK(strcmp(dn_os_file_name("C:\\a/b\\c"), "c") == 0);
  dn_buf place = {0};
  CHECK(dn_disk_path_variable("DUNLIN_PLACE", &place) && place.data[1] == ':' && strstr(place.data, "/" NAME));

  FILE *file = dn_os_make_folder(NAME "2") && dn_os_make_folder(NAME "2") ? dn_os_stream(NAME "2/from", "wbx") : NULL;
  CHECK(file && fputs("text", file) >= 0 && !fclose(file) && dn_disk_write_file(NAME "2/to", "old", 3, NULL));
  CHECK(dn_os_replace(NAME "2/from", NAME "2/to") && holds(dn_os_real_path(NAME "2/to"), "text"));
  CHECK(dn_os_is_special(NAME "2") && !dn_os_is_special(NAME "2/to") && !dn_os_is_terminal(stdout));
}

static void try_sockets(void) {
  dn_os_address address;
  CHECK(dn_os_parse_address("::1", &address) && address.loopback && !dn_os_parse_address("localhost", &address));
  CHECK(dn_os_parse_address("192.0.2.1", &address) && !address.loopback);
  intptr_t listener;
  uint16_t port;
  CHECK(!dn_os_find_address("127.0.0.1", 0, &address) && address.loopback && !dn_os_listen(&address, &listener, &port));
  CHECK(!dn_os_find_address("127.0.0.1", port, &address) && dn_os_listen(&address, &(intptr_t){0}, &port));
  SOCKET client = socket(AF_INET, SOCK_STREAM, 0);
  CHECK(!connect(client, (struct sockaddr *)address.raw, sizeof(struct sockaddr_in)));
  SOCKET connection = accept((SOCKET)listener, NULL, NULL);
  CHECK(!dn_os_hung_up((intptr_t)connection) && send(client, "a", 1, 0) == 1 && !dn_os_hung_up((intptr_t)connection));
  CHECK(recv(connection, &(char){0}, 1, 0) == 1 && !closesocket(client));
  double start = dn_os_seconds();
  while (!dn_os_hung_up((intptr_t)connection)) dn_os_sleep(1), CHECK(dn_os_seconds() - start < 60);
}

int main(int argc, char **argv) {
  CHECK(argc == 2 && (argv = dn_os_start(argv)) && strcmp(argv[1], NAME) == 0);
  CHECK(dn_os_random() != dn_os_random());
  try_a_download();
  try_paths();
  try_sockets();
  printf("%s\n", argv[1]);
}
