#include "runtime/vulkan/log.h"

#include <bit>
#include <cstring>

#include "runtime/print.h"
#include "support/error.h"

namespace treadle::runtime::vulkan {
namespace {

struct Contents {
  uint32_t failure;
  uint32_t size;
  std::array<uint32_t, size_t{1} << 20> words;
};

/// Takes a value off the front of `words`, and widens it to 64 bits.
uint64_t take_value(DataType type, std::span<const uint32_t>& words) {
  uint64_t bits = 0;
  std::memcpy(&bits, words.data(), type.bytes());
  words = words.subspan(type.bits / 32);
  return type.is_float() ? std::bit_cast<uint64_t>(float_from_bits(type, bits))
                         : wrap_to(type, static_cast<int64_t>(bits));
}

}  // namespace

Log::Log(const Adapter& adapter, VkDevice device) : buffer_(Buffer::make_mapped(adapter, device, sizeof(Contents))) {
  std::memset(buffer_->mapped(), 0, sizeof(Contents));
}

uint32_t Log::add(const std::vector<Shader::Message>& messages) {
  messages_.insert(messages_.end(), messages.begin(), messages.end());
  return messages_.size() - messages.size() + 1;
}

void Log::drain() {
  Contents& contents = *reinterpret_cast<Contents*>(buffer_->mapped());
  const size_t size = std::exchange(contents.size, 0);
  const auto used = std::span(contents.words).first(std::min(size, contents.words.size()));
  std::string text;
  for (std::span<const uint32_t> rest = used; !rest.empty() && rest.front() != 0;) {
    const Shader::Message& message = messages_.at(take_value(kUInt32, rest) - 1);
    std::vector<uint64_t> values;
    for (const DataType type : message.values) values.push_back(take_value(type, rest));
    text += format_values(message.text, values);
  }
  if (size > used.size()) text += "(the kernels printed more than this)\n";
  std::ranges::fill(used, 0);
  if (!text.empty()) print_text(text);
  if (const uint32_t failure = std::exchange(contents.failure, 0); failure != 0) {
    throw DeviceError("an assertion failed in a kernel: {}", messages_.at(failure - 1).text);
  }
}

}  // namespace treadle::runtime::vulkan
