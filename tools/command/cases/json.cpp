#include "cases/json.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cases/limits.hpp"
#include "cases/text.hpp"

namespace lastbit::cases {
namespace {

/// Builds the tree from the parser's events, and stops it at the first limit that is passed.
class TreeBuilder final : public nlohmann::json::json_sax_t {
 public:
  Json take() { return std::move(root_); }

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override {
    return value <= INT64_MAX ? add(value) : add(static_cast<double>(value));
  }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return open(Json::Kind::object); }
  bool start_array(size_t /*size*/) override { return open(Json::Kind::array); }
  bool key(std::string& name) override {
    open_.back().keys.push_back(std::move(name));
    return true;
  }
  bool end_object() override {
    std::vector<std::string_view> keys(open_.back().keys.begin(), open_.back().keys.end());
    std::sort(keys.begin(), keys.end());
    const auto twice = std::adjacent_find(keys.begin(), keys.end());
    if (twice != keys.end()) fail("the JSON key ", quote(*twice), " appears twice");
    return end_array();
  }
  bool end_array() override {
    Json finished = std::move(open_.back());
    open_.pop_back();
    return add(std::move(finished));
  }
  bool parse_error(size_t position, const std::string& token,
                   const nlohmann::json::exception& /*error*/) override {
    fail("invalid JSON at byte ", position, ", near ", quote(token));
  }

 private:
  bool open(Json::Kind kind) {
    if (open_.size() == kMaxJsonDepth) fail("JSON nested past the depth limit of ", kMaxJsonDepth);
    open_.emplace_back(kind);
    return true;
  }
  bool add(Json value) {
    if (++count_ > kMaxJsonValues) fail("JSON past the limit of ", kMaxJsonValues, " values");
    (open_.empty() ? root_ : open_.back().items.emplace_back()) = std::move(value);
    return true;
  }

  Json root_;
  std::vector<Json> open_;
  size_t count_ = 0;
};

std::string dump_scalar(const nlohmann::json& value) {
  return value.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

const char* describe(Json::Kind kind) {
  constexpr const char* kKinds[] = {"null",     "a boolean", "an integer", "a real number",
                                    "a string", "a list",    "an object"};
  return kKinds[static_cast<size_t>(kind)];
}

}  // namespace

Json::Json(const Dims& dims) : kind(Kind::array), items(dims.values, dims.values + dims.rank) {}

Json::Json(const std::vector<std::string>& texts)
    : kind(Kind::array), items(texts.begin(), texts.end()) {}

Json Json::parse(std::string_view source) {
  if (source.size() > kMaxJsonBytes) {
    fail("JSON of ", source.size(), " bytes is past the limit of ", kMaxJsonBytes);
  }
  TreeBuilder builder;
  nlohmann::json::sax_parse(source.begin(), source.end(), &builder);
  return builder.take();
}

std::string Json::dump() const {  // NOLINT(misc-no-recursion): the depth is limited.
  if (kind == Kind::null) return "null";
  if (kind == Kind::boolean) return integer != 0 ? "true" : "false";
  if (kind == Kind::integer) return std::to_string(integer);
  if (kind == Kind::real) return dump_scalar(real);
  if (kind == Kind::string) return dump_scalar(text);
  std::vector<std::string> parts;
  parts.reserve(items.size());
  for (size_t i = 0; i < items.size(); ++i) {
    parts.push_back(kind == Kind::object ? concat(dump_scalar(keys[i]), ": ", items[i].dump())
                                         : items[i].dump());
  }
  return kind == Kind::object ? concat("{", join(parts), "}") : concat("[", join(parts), "]");
}

const Json* Json::find(std::string_view key) const {
  const auto found = std::find(keys.begin(), keys.end(), key);
  return found == keys.end() ? nullptr : &items[static_cast<size_t>(found - keys.begin())];
}

Json& Json::set(std::string_view key, Json value) {
  kind = Kind::object;
  const auto at = static_cast<size_t>(std::find(keys.begin(), keys.end(), key) - keys.begin());
  if (at == keys.size()) {
    keys.emplace_back(key);
    items.emplace_back();
  }
  items[at] = std::move(value);
  return *this;
}

Json& Json::push(Json value) {
  kind = Kind::array;
  items.push_back(std::move(value));
  return *this;
}

const Json& Json::expect(Kind expected, std::string_view what) const {
  if (kind != expected) fail(what, ": expected ", describe(expected), ", got ", describe(kind));
  return *this;
}

}  // namespace lastbit::cases
