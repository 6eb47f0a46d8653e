#include "launch/process/processors.h"

#include <gtest/gtest.h>

#include "tests/scratch_folder.h"

namespace tutti {
namespace {

TEST(CpuQuota, IsAbsentWithoutALimit) {
  const ScratchFolder root;
  EXPECT_EQ(cpu_quota(root.path()), std::nullopt);
  root.write("proc/self/cgroup", "3:cpu:/\n0::/\n");
  root.write("sys/fs/cgroup/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(cpu_quota(root.path()), std::nullopt);
}

TEST(CpuQuota, IsTheTightestOfTheGroupAndThoseAboveIt) {
  const ScratchFolder root;
  root.write("proc/self/cgroup", "0::/cluster/job/step\n");
  root.write("sys/fs/cgroup/cluster/cpu.max", "800000 100000\n");
  root.write("sys/fs/cgroup/cluster/job/cpu.max", "125000 50000\n");
  root.write("sys/fs/cgroup/cluster/job/step/cpu.max", "400000 100000\n");
  root.write("sys/fs/cgroup/cluster/other/cpu.max", "100000 100000\n");
  EXPECT_EQ(cpu_quota(root.path()), 2.5);
}

TEST(CpuQuota, ReadsVersionOneInAContainerThatSeesItsGroupAsTheRoot) {
  const ScratchFolder root;
  root.write("proc/self/cgroup", "5:memory:/docker/1f\n4:cpu,cpuacct:/docker/1f\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "150000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(cpu_quota(root.path()), 1.5);
}

}  // namespace
}  // namespace tutti
