// Every row of the variant tables that this adapter can run, forced, against the C references.
#include "support.h"

typedef struct {
  unsigned cases, wrong;
} tally;

static void receive(void *user, const char *name, double error) {
  tally *t = user;
  t->cases++;
  t->wrong += !(error <= 1);
  print_message("%s %.3g %s\n", error <= 1 ? "ok" : "WRONG", error, name);
}

static void run(dn_suite suite, bool (*check)(const dn_suite *, dunlin_error *)) {
  tally t = {0};
  dunlin_error err;
  suite.receive = receive;
  suite.user = &t;
  assert_ok(check(&suite, &err), err);
  assert_true(t.cases > 0);
  assert_int_equal(t.wrong, 0);
}

static void matmuls_match_their_reference(void **state) { run(*(dn_suite *)*state, dn_check_matmuls); }

static void mixtures_match_their_reference(void **state) { run(*(dn_suite *)*state, dn_check_mixtures); }

static void attention_matches_its_reference(void **state) { run(*(dn_suite *)*state, dn_check_attentions); }

static void recurrences_match_their_reference(void **state) { run(*(dn_suite *)*state, dn_check_recurrences); }

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(matmuls_match_their_reference), cmocka_unit_test(mixtures_match_their_reference),
      cmocka_unit_test(attention_matches_its_reference), cmocka_unit_test(recurrences_match_their_reference)};
  return cmocka_run_group_tests(tests, open_suite, close_suite);
}
