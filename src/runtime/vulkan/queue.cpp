#include "runtime/vulkan/queue.h"

#include <chrono>
#include <cstring>

#include "runtime/addresses.h"
#include "runtime/per_device.h"
#include "support/error.h"

namespace treadle::runtime::vulkan {
namespace {

// Of one batch
constexpr int kMostCommands = 128;
constexpr uint32_t kMostDescriptors = 2048;
constexpr size_t kMostArgumentBytes = 1 << 20;

constexpr size_t kOffsetAlignment = 256;  // that no device exceeds
constexpr int64_t kStagingBytes = 16 << 20;

constexpr VkPipelineStageFlags kStages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
constexpr VkAccessFlags kReads = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;

/// Makes the accesses of later stages follow all the commands so far.
void barrier(VkCommandBuffer commands, VkPipelineStageFlags stages, VkAccessFlags accesses) {
  const VkMemoryBarrier memory{
      .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER, .srcAccessMask = kWrites, .dstAccessMask = accesses};
  vk().CmdPipelineBarrier(commands, kStages, stages, 0, 1, &memory, 0, nullptr, 0, nullptr);
}

VkBuffer handle_at(const BufferPlace& place) { return static_cast<const Buffer*>(place.buffer)->handle(); }

}  // namespace

Queue& Queue::of(int id) {
  static auto* const queues = new PerDevice<Queue*>;  // never destroyed, as tensors may outlive static objects
  if (id < 0 || id >= std::ssize(adapters())) {
    throw DeviceError("there is no device {}", Device{Device::Kind::vulkan, id})
        .help("`treadle doctor` lists the devices, and what to install");
  }
  if (is_forked()) {
    throw DeviceError("a child that was forked after Vulkan had started cannot use it")
        .help("start the child with `spawn` or `forkserver`");
  }
  return *queues->get(id, [id] {
    auto* const queue = new Queue(adapters()[id]);
    // A driver's threads must not be running kernels while it is unloaded.
    static struct Drain {
      std::vector<Queue*> open;
      ~Drain() {
        if (is_forked()) return;
        for (Queue* each : open) {
          try {
            each->synchronize();
          } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch)
          }
        }
      }
    } at_exit;
    at_exit.open.push_back(queue);
    return queue;
  });
}

Queue::Queue(const Adapter& of_device) : adapter(of_device), device(create_device(of_device)) {
  vk().GetDeviceQueue(device, adapter.queue_family, 0, &queue_);
  for (Batch& batch : batches_) batch = make_batch();
}

Queue::Batch Queue::make_batch() const {
  Batch batch;
  const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                     .flags = VK_COMMAND_POOL_CREATE_TRANSIENT_BIT,
                                     .queueFamilyIndex = adapter.queue_family};
  check(vk().CreateCommandPool(device, &pool, nullptr, &batch.pool), "create a pool of commands");
  const VkCommandBufferAllocateInfo commands{
      .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = batch.pool, .commandBufferCount = 1};
  check(vk().AllocateCommandBuffers(device, &commands, &batch.commands), "create a command buffer");
  const VkDescriptorPoolSize size{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, kMostDescriptors};
  const VkDescriptorPoolCreateInfo descriptors{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                               .maxSets = kMostCommands,
                                               .poolSizeCount = 1,
                                               .pPoolSizes = &size};
  check(vk().CreateDescriptorPool(device, &descriptors, nullptr, &batch.descriptors), "create a pool of descriptors");
  const VkFenceCreateInfo fence{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
  check(vk().CreateFence(device, &fence, nullptr, &batch.done), "create a fence");
  return batch;
}

Queue::Batch& Queue::next_command(size_t descriptors, size_t argument_bytes) {
  const Batch& last = batches_[newest_];
  if (last.command_count >= kMostCommands || last.descriptor_count + descriptors > kMostDescriptors ||
      last.argument_bytes + argument_bytes > kMostArgumentBytes) {
    submit();
  }
  if (last.state == Batch::submitted) newest_ = (newest_ + 1) % batches_.size();
  Batch& batch = batches_[newest_];
  if (batch.state != Batch::recording) {
    recycle(batch);
    const VkCommandBufferBeginInfo begin{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                         .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    check(vk().BeginCommandBuffer(batch.commands, &begin), "start a batch of commands");
    batch.state = Batch::recording;
  }
  barrier(batch.commands, kStages, kReads | kWrites);
  ++batch.command_count;
  batch.descriptor_count += descriptors;
  return batch;
}

void Queue::submit() {
  Batch& batch = batches_[newest_];
  if (batch.state != Batch::recording) return;
  barrier(batch.commands, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT);
  check(vk().EndCommandBuffer(batch.commands), "end a batch of commands");
  const VkSubmitInfo info{
      .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &batch.commands};
  check(vk().QueueSubmit(queue_, 1, &info, batch.done), "submit commands");
  batch.state = Batch::submitted;
  batch_length_ = std::min(2 * batch_length_, kMostCommands);
}

void Queue::recycle(Batch& batch) const {
  if (batch.state != Batch::submitted) return;
  check(vk().WaitForFences(device, 1, &batch.done, VK_TRUE, UINT64_MAX), "finish the work queued on the device");
  check(vk().ResetFences(device, 1, &batch.done), "reset a fence");
  check(vk().ResetCommandPool(device, batch.pool, 0), "reset a pool of commands");
  check(vk().ResetDescriptorPool(device, batch.descriptors, 0), "reset a pool of descriptors");
  batch.state = Batch::idle;
  batch.command_count = 0;
  batch.descriptor_count = batch.argument_bytes = 0;
  batch.retired.clear();
}

void Queue::finish() {
  submit();
  for (size_t age = 1; age <= batches_.size(); ++age) recycle(batches_[(newest_ + age) % batches_.size()]);
  batch_length_ = 1;
  retired_bytes_ = 0;
}

void Queue::dispatch(const Shader& shader, const Pipeline& pipeline, std::span<VkDescriptorBufferInfo> bindings,
                     std::span<const std::byte> arguments, const std::array<int64_t, 3>& grid) {
  const std::scoped_lock lock(mutex_);
  const size_t spilled = shader.pushes_arguments() ? 0 : (arguments.size() / kOffsetAlignment + 1) * kOffsetAlignment;
  Batch& batch = next_command(bindings.size(), spilled);
  if (spilled != 0) {
    if (!batch.arguments) batch.arguments = Buffer::make_mapped(adapter, device, kMostArgumentBytes);
    std::ranges::copy(arguments, batch.arguments->mapped() + batch.argument_bytes);
    bindings[shader.buffer_count()] = {batch.arguments->handle(), batch.argument_bytes, spilled};
    batch.argument_bytes += spilled;
  } else if (!arguments.empty()) {
    vk().CmdPushConstants(batch.commands, pipeline.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, arguments.size(),
                          arguments.data());
  }
  if (log_ && !shader.messages.empty()) bindings.back() = log_->binding();

  vk().CmdBindPipeline(batch.commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.handle);
  if (!bindings.empty()) {
    const VkDescriptorSetAllocateInfo request{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                              .descriptorPool = batch.descriptors,
                                              .descriptorSetCount = 1,
                                              .pSetLayouts = &pipeline.set_layout};
    VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                               .descriptorCount = static_cast<uint32_t>(bindings.size()),
                               .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                               .pBufferInfo = bindings.data()};
    check(vk().AllocateDescriptorSets(device, &request, &write.dstSet), "allocate descriptors");
    vk().UpdateDescriptorSets(device, 1, &write, 0, nullptr);
    vk().CmdBindDescriptorSets(batch.commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.layout, 0, 1, &write.dstSet, 0,
                               nullptr);
  }
  vk().CmdDispatch(batch.commands, grid[0], grid[1], grid[2]);
  if (batch.command_count >= batch_length_) submit();
}

uint32_t Queue::add_messages(const std::vector<Shader::Message>& messages) {
  const std::scoped_lock lock(mutex_);
  if (!log_) log_.emplace(adapter, device);
  return log_->add(messages);
}

void Queue::copy_buffer(VkBuffer to, int64_t to_offset, VkBuffer from, int64_t from_offset, int64_t bytes) {
  const VkBufferCopy region{static_cast<VkDeviceSize>(from_offset), static_cast<VkDeviceSize>(to_offset),
                            static_cast<VkDeviceSize>(bytes)};
  vk().CmdCopyBuffer(next_command().commands, from, to, 1, &region);
}

void Queue::copy(void* to, const void* from, int64_t bytes) {
  const std::optional<BufferPlace> target = find_buffer(to);
  const std::optional<BufferPlace> source = find_buffer(from);
  synchronize();
  const std::scoped_lock lock(mutex_);
  if (to == from) return;  // tensors here overlap in no other way
  if (target && source) {
    copy_buffer(handle_at(*target), target->offset, handle_at(*source), source->offset, bytes);
    return finish();
  }
  if (!staging_) staging_ = Buffer::make_mapped(adapter, device, kStagingBytes);
  for (int64_t done = 0; done < bytes; done += kStagingBytes) {
    const int64_t count = std::min(kStagingBytes, bytes - done);
    if (target) {
      std::memcpy(staging_->mapped(), static_cast<const std::byte*>(from) + done, count);
      copy_buffer(handle_at(*target), target->offset + done, staging_->handle(), 0, count);
    }
    if (source) copy_buffer(staging_->handle(), 0, handle_at(*source), source->offset + done, count);
    finish();
    if (source) std::memcpy(static_cast<std::byte*>(to) + done, staging_->mapped(), count);
  }
}

void Queue::synchronize() {
  const std::scoped_lock lock(mutex_);
  finish();
  if (log_) log_->drain();
}

void Queue::wait() {
  const std::scoped_lock lock(mutex_);
  finish();
}

double Queue::time(FunctionRef<void()> work) {
  synchronize();
  if (adapter.timestamp_bits == 0) {
    const auto start = std::chrono::steady_clock::now();
    work();
    synchronize();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  const VkQueryPoolCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, .queryType = VK_QUERY_TYPE_TIMESTAMP, .queryCount = 2};
  VkQueryPool pool = VK_NULL_HANDLE;
  check(vk().CreateQueryPool(device, &info, nullptr, &pool), "create timestamps");
  const std::shared_ptr<void> owner(nullptr, [this, pool](void*) { vk().DestroyQueryPool(device, pool, nullptr); });
  const auto stamp = [&](uint32_t query) {
    const std::scoped_lock lock(mutex_);
    Batch& batch = next_command();
    if (query == 0) vk().CmdResetQueryPool(batch.commands, pool, 0, 2);
    vk().CmdWriteTimestamp(batch.commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pool, query);
    batch.retired.push_back(owner);
    batch_length_ = kMostCommands;
  };
  stamp(0);
  work();
  stamp(1);
  synchronize();
  std::array<uint64_t, 2> ticks = {};
  check(vk().GetQueryPoolResults(device, pool, 0, 2, sizeof ticks, ticks.data(), sizeof ticks[0],
                                 VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
        "read a time");
  const uint64_t elapsed = (ticks[1] - ticks[0]) & (UINT64_MAX >> (64 - adapter.timestamp_bits));
  return static_cast<double>(elapsed) * adapter.facts.limits.timestampPeriod / 1e9;
}

void Queue::retire(std::shared_ptr<const void> resource, int64_t bytes) noexcept {
  const std::scoped_lock lock(mutex_);
  Batch& batch = batches_[newest_];
  if (batch.state == Batch::idle) return;
  batch.retired.push_back(std::move(resource));
  retired_bytes_ += bytes;
}

}  // namespace treadle::runtime::vulkan
