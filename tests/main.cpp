// doctest's runner, with one more rule: a case checks something, or says that it was skipped.

#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <iostream>

#include "support/skip.hpp"

namespace {

const doctest::TestCaseData* running = nullptr;
bool running_is_skipped = false;
int checked_cases = 0;
int skipped_cases = 0;
int empty_cases = 0;

struct CaseWatcher : doctest::IReporter {
  explicit CaseWatcher(const doctest::ContextOptions& /*options*/) {}

  void test_case_start(const doctest::TestCaseData& test) override {
    running = &test;
    running_is_skipped = false;
  }
  void test_case_end(const doctest::CurrentTestCaseStats& stats) override {
    if (running_is_skipped) {
      ++skipped_cases;
    } else if (stats.numAssertsCurrentTest > 0 || !stats.testCaseSuccess) {
      ++checked_cases;
    } else {
      ++empty_cases;
      std::cout << "ERROR: '" << running->m_name << "' checked nothing\n";
    }
  }

  void report_query(const doctest::QueryData& /*data*/) override {}
  void test_run_start() override {}
  void test_run_end(const doctest::TestRunStats& /*stats*/) override {}
  void test_case_reenter(const doctest::TestCaseData& /*test*/) override {}
  void test_case_exception(const doctest::TestCaseException& /*exception*/) override {}
  void subcase_start(const doctest::SubcaseSignature& /*subcase*/) override {}
  void subcase_end() override {}
  void log_assert(const doctest::AssertData& /*data*/) override {}
  void log_message(const doctest::MessageData& /*data*/) override {}
  void test_case_skipped(const doctest::TestCaseData& /*test*/) override {}
};
REGISTER_LISTENER("case-watcher", 1, CaseWatcher);

// CTest runs this one alone, to see that the rule can fail.
TEST_CASE("harness: a case without an assertion" * doctest::skip()) {}

}  // namespace

void lastbit::test::skip(std::string_view reason) {
  running_is_skipped = true;
  std::cout << "skipped: " << running->m_name << ": " << reason << "\n";
}

int main(int argc, char** argv) {
  constexpr int kAllSkipped = 77;  // What CTest shows as skipped.
  const int status = doctest::Context(argc, argv).run();
  if (status != 0 || empty_cases > 0) return 1;
  return checked_cases == 0 && skipped_cases > 0 ? kAllSkipped : 0;
}
