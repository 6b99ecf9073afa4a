// The two forms of a .JB file; declared in attributes.hpp.
#include <array>
#include <cstring>
#include <pugixml.hpp>

#include "base/text.hpp"
#include "scheduler/attributes.hpp"

namespace pbsmem {
namespace {

std::optional<JobAttributes> parse_xml_job(std::string_view content, std::string_view job_id) {
  pugi::xml_document document;
  if (!document.load_buffer(content.data(), content.size(), pugi::parse_default,
                            pugi::encoding_utf8)) {
    return std::nullopt;
  }
  const pugi::xml_node job = document.child("job");
  if (job.child_value("jobid") != job_id) return std::nullopt;
  JobAttributes attributes;
  for (const pugi::xml_node& attribute : job.child("attributes").children()) {
    attributes[attribute.name()] = attribute.child_value();
    for (const pugi::xml_node& resource : attribute.children()) {
      if (resource.type() != pugi::node_element) continue;
      attributes[std::string(attribute.name()) + "." + resource.name()] = resource.child_value();
    }
  }
  return attributes;
}

/// The end of a struct svrattrl on a 64-bit machine. Pointers come before it, in a number that
/// differs between schedulers; the name, the resource and the value come after it.
struct AttributeSizes {
  std::int32_t total;  ///< from here to the same offset in the next one
  std::int32_t name;
  std::int32_t resource;
  std::int32_t value;
  std::array<std::int32_t, 2> flags;
};

/// The file is a struct whose size depends on the build, then a chain of attributes that starts
/// with Job_Name. Each has its length, so no value can imitate another attribute, as one with a
/// newline can in the output of printjob.
std::optional<JobAttributes> parse_binary_job(std::string_view content, std::string_view job_id) {
  constexpr std::int32_t kEndOfAttributes = -711;
  constexpr std::string_view kFirstName{"Job_Name\0", 9};
  const std::size_t first = content.find(kFirstName);
  if (first == std::string_view::npos || first < sizeof(AttributeSizes) ||
      content.find(std::string(job_id) + '\0') > first) {
    return std::nullopt;
  }
  content.remove_prefix(first - sizeof(AttributeSizes));
  JobAttributes attributes;
  while (content.size() >= sizeof(AttributeSizes)) {
    AttributeSizes sizes{};
    std::memcpy(&sizes, content.data(), sizeof sizes);
    if (sizes.total == kEndOfAttributes) return attributes;
    if (sizes.name <= 0 || sizes.resource < 0 || sizes.value < 0 ||
        sizes.total > std::ssize(content) ||
        sizes.total < std::int64_t{sizeof sizes} + sizes.name + sizes.resource + sizes.value) {
      break;
    }
    std::string_view data = content.substr(sizeof sizes);
    const auto consume_field = [&data](std::size_t size) {
      std::string_view field = data.substr(0, size);
      data.remove_prefix(size);
      return std::string(consume_token(field, '\0'));
    };
    std::string name = consume_field(sizes.name);
    if (sizes.resource > 0) name += "." + consume_field(sizes.resource);
    attributes[name] = consume_field(sizes.value);
    content.remove_prefix(sizes.total);
  }
  return std::nullopt;
}

}  // namespace

std::optional<JobAttributes> parse_job_file(std::string_view content, std::string_view job_id) {
  if (content.starts_with('<') && !content.contains('\0')) {
    return parse_xml_job(content, job_id);
  }
  auto attributes = parse_binary_job(content, job_id);
  if (attributes) (*attributes)[kBinaryForm] = "1";
  return attributes;
}

}  // namespace pbsmem
