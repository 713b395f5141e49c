// Linux's control groups can give a process less time than the processors that it sees have.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

#include "launch.hpp"
#include "threads/threads.hpp"

namespace lastbit::detail::threads {
namespace {

/// Calls visit(line) for each line of a file, if it exists.
template <class Visit>
void for_each_line(const std::string& path, const Visit& visit) {
  std::FILE* file = std::fopen(path.c_str(), "r");
  if (file == nullptr) return;
  for (char line[4096]; std::fgets(line, sizeof line, file) != nullptr;) visit(line);
  std::fclose(file);
}

/// The quota of one group, without those above it. "max" and -1 stand for none.
int64_t own_quota(const std::string& folder) {
  std::string text;
  for (const char* name : {"/cpu.max", "/cpu.cfs_quota_us", "/cpu.cfs_period_us"}) {
    for_each_line(folder + name, [&](const char* line) { text += line; });
  }
  char* rest = nullptr;
  const int64_t time = std::strtoll(text.c_str(), &rest, 10);
  const int64_t period = std::strtoll(rest, nullptr, 10);
  return time > 0 && period > 0 ? ceil_div(time, period) : kMaxCount;
}

bool lists_cpu(const std::string& names) {
  return ("," + names + ",").find(",cpu,") != std::string::npos;
}

}  // namespace

int cpu_quota(const char* root) {
  const std::string top = root;
  // The process's group in each version: lines of "ID:CONTROLLERS:PATH", or "0::PATH" for v2.
  std::string v1_group;
  std::string v2_group;
  for_each_line(top + "/proc/self/cgroup", [&](const char* line) {
    char names[256];
    char path[4096];
    if (std::sscanf(line, "0::%4095[^\n]", path) == 1) v2_group = path;
    if (std::sscanf(line, "%*[^:]:%255[^:]:%4095[^\n]", names, path) == 2 && lists_cpu(names))
      v1_group = path;
  });
  int64_t least = kMaxCount;
  for_each_line(top + "/proc/self/mountinfo", [&](const char* line) {
    char shown[4096];  // The group that is mounted: in a container, the container's own.
    char mount[4096];
    char options[256];
    const char* type = std::strstr(line, " - cgroup");
    if (type == nullptr || std::sscanf(line, "%*s %*s %*s %4095s %4095s", shown, mount) != 2 ||
        std::sscanf(type, " - %*s %*s %255s", options) != 1) {
      return;
    }
    const bool is_v2 = std::strstr(type, " - cgroup2") == type;
    if (!is_v2 && !lists_cpu(options)) return;
    const std::string above = shown[1] == '\0' ? "" : shown;
    std::string group = is_v2 ? v2_group : v1_group;
    group.erase(0, group.starts_with(above + "/") ? above.size() : group.size());
    for (const std::string folder = top + mount;; group.resize(group.rfind('/'))) {
      least = std::min(least, own_quota(folder + group));
      if (group.empty()) break;
    }
  });
  return static_cast<int>(least);
}

}  // namespace lastbit::detail::threads
