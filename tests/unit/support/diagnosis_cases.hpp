// Tables of synthetic records, and the diagnosis that each must get.
#pragma once

#include <vector>

#include "support/catch.hpp"
#include "support/records.hpp"

namespace pbsmem::test {

struct DiagnosisCase {
  std::string description;
  RecordFixture fixture;
  Verdict verdict;
  std::string request;  ///< empty: none
  std::vector<std::string> expected_phrases;
};

inline void check_cases(const std::vector<DiagnosisCase>& cases) {
  for (const auto& [description, fixture, verdict, request, expected_phrases] : cases) {
    const Record record = fixture.build_explained_record();
    const std::string text = join_sentences(record);
    CAPTURE(description, text);
    CHECK(get_verdict_name(record.verdict) == get_verdict_name(verdict));
    CHECK(record.suggested_request.value_or("") == request);
    for (const std::string& phrase : expected_phrases) {
      CAPTURE(phrase);
      CHECK(has_text(text, phrase));
    }
  }
}

}  // namespace pbsmem::test
