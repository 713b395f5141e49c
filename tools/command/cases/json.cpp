#include "cases/json.hpp"

#include <algorithm>

#include "cases/formats.hpp"

namespace lastbit::cases {
namespace {

/// Builds the tree from the parser's events, and stops it at the first limit that is passed. The
/// library's own builder has no limits, and searches an object for each key that it adds.
class LimitedBuilder final : public Json::json_sax_t {
 public:
  Json take() { return std::move(open_[0][0]); }

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override {
    return value <= INT64_MAX ? add(static_cast<int64_t>(value)) : add(static_cast<double>(value));
  }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return open(Kind::object); }
  bool start_array(size_t /*size*/) override { return open(Kind::array); }
  bool key(std::string& name) override {
    members().emplace_back(std::move(name), nullptr);
    return true;
  }
  bool end_object() override {
    Texts keys = keys_of(members());
    std::ranges::sort(keys);
    const auto twice = std::ranges::adjacent_find(keys);
    if (twice != keys.end()) fail("the JSON key ", quote(*twice), " appears twice");
    return end_array();
  }
  bool end_array() override {
    Json finished = std::move(open_.back());
    open_.pop_back();
    return add(std::move(finished));
  }
  bool parse_error(size_t position, const std::string& token,
                   const Json::exception& /*error*/) override {
    fail("invalid JSON at byte ", position, ", near ", quote(token));
  }

 private:
  Json::object_t& members() { return open_.back().get_ref<Json::object_t&>(); }
  bool open(Kind kind) {
    if (open_.size() > kMaxJsonDepth) fail("JSON nested past the depth limit of ", kMaxJsonDepth);
    open_.emplace_back(kind);
    return true;
  }
  bool add(Json value) {
    if (++count_ > kMaxJsonValues) fail("JSON past the limit of ", kMaxJsonValues, " values");
    Json& parent = open_.back();
    (parent.is_array() ? parent.emplace_back() : members().back().second) = std::move(value);
    return true;
  }

  std::vector<Json> open_ = std::vector<Json>(1, Json::array());  // The first holds the root.
  size_t count_ = 0;
};

const char* describe(Kind kind) {
  static const std::map<Kind, const char*> kKinds = {{Kind::null, "null"},
                                                     {Kind::boolean, "a boolean"},
                                                     {Kind::number_integer, "an integer"},
                                                     {Kind::number_float, "a real number"},
                                                     {Kind::string, "a string"},
                                                     {Kind::array, "a list"},
                                                     {Kind::object, "an object"}};
  return kKinds.at(kind);
}

}  // namespace

Json parse_json(std::string_view source) {
  if (source.size() > kMaxJsonBytes) {
    fail("JSON of ", source.size(), " bytes is past the limit of ", kMaxJsonBytes);
  }
  LimitedBuilder builder;
  Json::sax_parse(source.begin(), source.end(), &builder);
  return builder.take();
}

std::string one_line(const Json& value) {
  if (value.is_primitive()) return value.dump(-1, ' ', true, Json::error_handler_t::replace);
  if (value.is_array()) return concat("[", join(texts_of(value, one_line)), "]");
  Texts parts;
  for (const auto& [key, item] : value.items())
    parts.push_back(concat(one_line(key), ": ", one_line(item)));
  return concat("{", join(parts), "}");
}

const Json& expect(const Json& value, Kind kind, std::string_view what) {
  if (value.type() == kind) return value;
  fail(what, ": expected ", describe(kind), ", got ", describe(value.type()));
}

std::map<std::string, std::string> metadata_from_json(const Json& object) {
  std::map<std::string, std::string> metadata;
  if (object.is_null()) return metadata;
  for (const auto& [key, value] : expect(object, Kind::object, kMetadataName).items()) {
    metadata[key] = expect(value, Kind::string, "metadata " + quote(key));
  }
  return metadata;
}

}  // namespace lastbit::cases
