// What changes beyond loopback, where the tests of the whole server never listen.
#include "../testing.h"
#include "guard.h"

static void an_exposed_server_takes_addresses_but_not_names(void **state) {
  (void)state;
  server_options options = {.host = "box.test", .no_auth = true, .allowed_hosts = "a.test"};
  assert_true(host_allowed(&options, true, "192.0.2.1:8080"));
  assert_true(host_allowed(&options, true, "[2001:db8::1]:8080"));
  assert_true(host_allowed(&options, true, "box.test"));
  assert_true(host_allowed(&options, true, "A.test:1"));
  assert_false(host_allowed(&options, true, "b.test"));
  assert_false(host_allowed(&options, true, "192.0.2.1.b.test"));
  assert_false(host_allowed(&options, true, ""));
}

static void a_key_frees_the_name_but_not_the_origin(void **state) {
  (void)state;
  server_options options = {.host = "0.0.0.0", .api_key = "k"};
  assert_true(host_allowed(&options, true, "b.test"));
  assert_false(host_allowed(&options, false, "b.test"));
  assert_true(origin_allowed(&options, "https://b.test", "b.test"));
  assert_false(origin_allowed(&options, "https://c.test", "b.test"));
  assert_false(origin_allowed(&options, "https://b.test", NULL));
  assert_true(key_accepted(&options, "bearer k"));
  assert_false(key_accepted(&options, "Bearer "));
  assert_false(key_accepted(&options, "k"));
}

static void a_star_allows_all(void **state) {
  (void)state;
  server_options options = {.host = "127.0.0.1", .allowed_hosts = "*", .allowed_origins = "*.b.test"};
  assert_true(host_allowed(&options, false, "b.test"));
  assert_false(origin_allowed(&options, "https://a.b.test", "localhost")); // but only where it stands alone
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(an_exposed_server_takes_addresses_but_not_names),
      cmocka_unit_test(a_key_frees_the_name_but_not_the_origin),
      cmocka_unit_test(a_star_allows_all),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
