#pragma once

// Running the tests' calls on device tensors.

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "support/sweep.hpp"

#define CUDA_TEST_CASE(name) \
  TEST_CASE("cuda: " name* doctest::skip(!::lastbit::is_available(::lastbit::Backend::cuda)))

namespace lastbit::test {

/// These throw on an error.
void require(cudaError_t error);
std::shared_ptr<std::byte> device_memory(size_t bytes);

/// A stream that does not wait for the default one, so work on the wrong stream shows.
cudaStream_t test_stream();

/// What `queue` puts on the test stream, recorded. An allocation or a wait inside makes it throw.
class Graph {
 public:
  explicit Graph(const std::function<void()>& queue);
  void replay() const;

 private:
  std::shared_ptr<CUgraphExec_st> graph_;
};

/// Keeps device copies of the whole memory of Arrays, canaries included.
class Mirror {
 public:
  Mirror();

  /// The same call on the copies. Memory that is new to the mirror is uploaded.
  Call on_device(Call call);
  /// Queues a device call on the test stream, with exactly the scratch that it asks for.
  Status queue(const Call& call) const;
  /// Uploads an Array again.
  void upload(const Tensor& tensor);
  /// Waits, and copies everything back.
  void download() const;
  bool saw_bad_indices() const;

 private:
  struct Block {
    Span host;
    std::shared_ptr<std::byte> device;
  };

  const Block& block_of(const Tensor& tensor);

  std::vector<Block> blocks_;
  std::shared_ptr<std::byte> error_;
  std::shared_ptr<std::byte> scratch_;  // Enough for every call so far.
  size_t scratch_bytes_ = 0;
};

/// Runs copies of the call on device tensors: as it is, from a graph; then in a random layout and
/// perhaps in place. They must give the reference's bits and write nothing else.
std::string device_fault(const Call& call, Random& random);

/// `device_fault` on the calls of seeds 0, 1, ..., until one fails.
void sweep_on_device(Generator generator, bool large, int calls);

}  // namespace lastbit::test
