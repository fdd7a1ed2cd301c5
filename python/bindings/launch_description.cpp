#include "launch_description.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <cstring>

namespace treadle::python {
namespace {

using runtime::KernelInterface;
using runtime::LaunchDescription;

nb::dict buffer_entry(const KernelInterface::Parameter& parameter, const LaunchDescription::Memory& memory) {
  nb::dict entry;
  entry["index"] = parameter.place;
  entry["name"] = parameter.name;
  entry["dtype"] = to_string(parameter.type);
  entry["is_written"] = parameter.is_written;
  entry[memory.is_workspace ? "workspace" : "argument"] = memory.number;
  entry["offset"] = memory.offset;
  return entry;
}

nb::dict field_entry(const KernelInterface::Parameter& parameter) {
  nb::dict entry;
  entry["name"] = parameter.name;
  entry["dtype"] = to_string(parameter.type);
  entry["offset"] = parameter.place;
  return entry;
}

nb::dict launch_entry(const LaunchDescription::Launch& launch) {
  const KernelInterface& kernel = *launch.kernel;
  nb::list buffers;
  nb::list fields;
  std::string bytes(kernel.scalars_bytes, '\0');
  for (size_t i = 0; i < launch.arguments.size(); ++i) {
    const KernelInterface::Parameter& parameter = kernel.parameters[i];
    if (parameter.is_buffer) {
      buffers.append(buffer_entry(parameter, std::get<LaunchDescription::Memory>(launch.arguments[i])));
    } else {
      fields.append(field_entry(parameter));
      std::memcpy(&bytes[parameter.place], &std::get<uint64_t>(launch.arguments[i]), parameter.type.bytes());
    }
  }
  nb::dict scalars;
  scalars["index"] = kernel.scalars_index;
  scalars["fields"] = fields;
  scalars["hex"] = nb::bytes(bytes.data(), bytes.size()).attr("hex")();

  nb::dict entry;
  entry["kernel"] = kernel.name;
  entry["threadgroups"] = launch.config.grid;
  entry["threads_per_threadgroup"] = launch.config.block;
  entry["threadgroup_memory_bytes"] = launch.config.dynamic_shared_bytes;
  entry["buffers"] = buffers;
  entry["scalars"] = bytes.empty() ? nb::none() : nb::object(scalars);
  return entry;
}

}  // namespace

nb::dict to_dict(const LaunchDescription& description) {
  nb::list workspaces;
  for (const auto& [name, bytes] : description.workspaces) {
    nb::dict entry;
    entry["name"] = name;
    entry["bytes"] = bytes;
    workspaces.append(entry);
  }
  nb::list launches;
  for (const LaunchDescription::Launch& launch : description.launches) launches.append(launch_entry(launch));
  nb::dict result;
  result["source"] = description.source;
  result["workspaces"] = workspaces;
  result["launches"] = launches;
  return result;
}

}  // namespace treadle::python
