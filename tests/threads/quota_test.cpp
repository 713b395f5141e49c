// The CPU quota, read from made-up copies of Linux's files.

#include <doctest/doctest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "threads/threads.hpp"

namespace lastbit::test {
namespace {

using detail::threads::kMaxCount;
using Files = std::map<std::string, std::string>;

int quota_of(const std::string& groups, const std::string& mounts, Files files) {
  namespace fs = std::filesystem;
  const fs::path root = fs::temp_directory_path() / ("lastbit-quota-" + std::to_string(getpid()));
  files["proc/self/cgroup"] = groups;
  files["proc/self/mountinfo"] = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts;
  for (const auto& [name, text] : files) {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  }
  const int quota = detail::threads::cpu_quota(root.c_str());
  fs::remove_all(root);
  return quota;
}

TEST_CASE("quota: version 2 gives the least of a group and those above it, rounded up") {
  const std::string mount = "30 22 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate";
  const auto nested = [&](const char* outer, const char* inner) {
    return quota_of("0::/a/b", mount,
                    {{"cg/a/cpu.max", outer}, {"cg/a/b/cpu.max", inner}, {"cg/c/cpu.max", "1 9"}});
  };
  CHECK(nested("max 100000", "250000 100000") == 3);
  CHECK(nested("200000 100000", "800000 100000") == 2);
  CHECK(nested("1000 100000", "max 100000") == 1);
  CHECK(nested("max 100000", "max 100000") == kMaxCount);
  CHECK(nested("", "5 0") == kMaxCount);
  // A container with a namespace of its own, and a process that has entered it from outside.
  CHECK(quota_of("0::/", mount, {{"cg/cpu.max", "400000 100000"}}) == 4);
  CHECK(quota_of("0::/../other", mount, {{"cg/cpu.max", "400000 100000"}}) == 4);
}

TEST_CASE("quota: version 1, also where a container sees only its own group") {
  const auto mounts = [](const std::string& shown) {
    return "31 22 0:27 / /set rw - cgroup cgroup rw,cpuset\n32 22 0:28 " + shown +
           " /cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n33 22 0:29 / /v2 rw - cgroup2 none rw";
  };
  const Files files = {{"cpu,cpuacct/cpu.cfs_quota_us", "600000"},
                       {"cpu,cpuacct/cpu.cfs_period_us", "100000"},
                       {"cpu,cpuacct/job/cpu.cfs_quota_us", "75000"},
                       {"cpu,cpuacct/job/cpu.cfs_period_us", "50000"},
                       {"cpu,cpuacct/all/cpu.cfs_quota_us", "-1"},
                       {"cpu,cpuacct/all/cpu.cfs_period_us", "50000"},
                       {"set/cpu.cfs_quota_us", "1"},
                       {"set/cpu.cfs_period_us", "1"}};
  CHECK(quota_of("4:cpu,cpuacct:/job\n3:cpuset:/all\n0::/", mounts("/"), files) == 2);
  CHECK(quota_of("4:cpu,cpuacct:/all\n3:cpuset:/job", mounts("/"), files) == 6);
  CHECK(quota_of("4:cpu,cpuacct:/docker/1f", mounts("/docker/1f"), files) == 6);
  CHECK(quota_of("4:cpu,cpuacct:/docker/1f/job", mounts("/docker/1f"), files) == 2);
}

TEST_CASE("quota: a system without control groups has none") {
  CHECK(quota_of("", "", {}) == kMaxCount);
  CHECK(detail::threads::cpu_quota("/no/such/folder") == kMaxCount);
}

}  // namespace
}  // namespace lastbit::test
