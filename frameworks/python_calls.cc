#include "frameworks/python_calls.h"

#include <array>
#include <string>

#include "base/guarded.h"
#include "base/options.h"
#include "frameworks/open_calls.h"
#include "frameworks/torch_layout.h"
#include "frameworks/torch_symbols.h"
#include "launch/monitor/monitor.h"
#include "report/stacks/python_stack.h"

#define CUSHADOW_CAST_TENSOR "_ZN8pybind116detail11type_casterIN2at6TensorEvE4loadENS_6handleEb"

namespace cushadow::frameworks {
namespace {

constinit const char kLauncherKey = 0;

Object Item(Object tuple, ssize_t index) { return Python<"PyTuple_GetItem">(tuple, index); }

int64_t IntegerOf(Object number) {
  int overflow = 0;
  return Python<"PyLong_AsLongLongAndOverflow", long long>(number, &overflow);  // NOLINT(*-int)
}

std::string TextOf(Object string) {
  const char* text = Python<"PyUnicode_AsUTF8", const char*>(string);
  return text != nullptr ? text : "";
}

report::Numbers NumbersIn(Object tuple) {
  report::Numbers numbers;
  for (ssize_t i = 0; i < Python<"PyTuple_Size", ssize_t>(tuple); ++i)
    numbers.push_back(IntegerOf(Item(tuple, i)));
  return numbers;
}

void AddView(std::optional<report::View> view, Object name, shadow::Call& call) {
  if (view && view->shape.IsSound()) {
    call.views.emplace_back(*std::move(view)).name = name != nullptr ? TextOf(name) : "";
  } else {
    call.complete = false;
  }
}

// Returns false for what is neither a tensor nor a number.
bool AddPlain(Object value, Object name, shadow::Call& call) {
  if (IsExactly<"PyLong_Type">(value)) {
    if (const int64_t number = IntegerOf(value); number > UINT32_MAX)
      call.addresses.emplace_back(static_cast<uint64_t>(number));
  } else if (IsTensor(value)) {
    if (std::optional<report::View> view = ViewOfObject(value))
      AddView(std::move(view), name, call);
  } else {
    return IsExactly<"PyFloat_Type">(value) || IsExactly<"PyBool_Type">(value) ||
           value == Datum<"_Py_NoneStruct">();
  }
  return true;
}

void AddArgument(Object value, Object name, Object unpack, shadow::Call& call) {
  if (AddPlain(value, name, call)) return;
  Object arguments = Python<"PyTuple_New">(ssize_t{1});
  if (arguments == nullptr) throw std::bad_alloc();
  Python<"Py_IncRef", void>(value);
  Python<"PyTuple_SetItem", int>(arguments, ssize_t{0}, value);
  Object parts = Python<"PyObject_CallObject">(unpack, arguments);
  const bool known = parts != nullptr && IsExactly<"PyList_Type">(parts);
  call.complete &= known;
  for (ssize_t i = 0; known && i < Python<"PyList_Size", ssize_t>(parts); ++i) {
    Object part = Python<"PyList_GetItem">(parts, i);
    if (!IsExactly<"PyTuple_Type">(part)) {
      call.complete &= AddPlain(part, name, call);
      continue;
    }
    AddView(report::View{.data = Address(static_cast<uint64_t>(IntegerOf(Item(part, 2)))),
                         .shape = {TextOf(Item(part, 0)), IntegerOf(Item(part, 1)),
                                   NumbersIn(Item(part, 3)), NumbersIn(Item(part, 4))}},
            name, call);
  }
  for (Object each : {parts, arguments}) Drop(each);
  Python<"PyErr_Clear", void>();
}

struct WatchedType {
  Object (*original)(Object self, Object values, Object named);
  Object arguments;
  Object unpack;
};
constinit std::array<WatchedType, 2> watched_types{};

template <size_t Index>
Object CallLauncher(Object self, Object values, Object named) {
  const WatchedType& type = watched_types[Index];
  Object given = Python<"PyTuple_New">(ssize_t{3});
  if (given == nullptr) return nullptr;
  ssize_t at = 0;
  for (Object each : {self, values, named != nullptr ? named : Datum<"_Py_NoneStruct">()}) {
    Python<"Py_IncRef", void>(each);
    Python<"PyTuple_SetItem", int>(given, at++, each);
  }
  Object pair = Python<"PyObject_CallObject">(type.arguments, given);
  Drop(given);
  if (pair == nullptr) {
    // The launcher's own complaint about bad arguments is the better one.
    if (Python<"PyErr_ExceptionMatches", int>(*static_cast<Object*>(Datum<"PyExc_Exception">())) ==
        0)
      return nullptr;
    Python<"PyErr_Clear", void>();
    return type.original(self, values, named);
  }
  EnterLauncher(Item(pair, 0), Item(pair, 1), nullptr, type.unpack);
  Drop(pair);
  Object result = type.original(self, values, named);
  LeaveLauncher();
  return result;
}

}  // namespace

void EnterLauncher(Object names, Object values, Object named, Object unpack) {
  Guarded([&] {
    shadow::Call call;
    const auto names_count = Python<"PyTuple_Size", ssize_t>(names);
    const auto values_count = Python<"PyTuple_Size", ssize_t>(values);
    for (ssize_t i = 0; i < std::max(names_count, values_count); ++i) {
      Object name = i < names_count ? Item(names, i) : nullptr;
      Object value = i < values_count ? Item(values, i) : nullptr;
      if (value == nullptr && named != nullptr) value = Python<"PyDict_GetItem">(named, name);
      if (value != nullptr) AddArgument(value, name, unpack, call);
    }
    OpenLauncher(&kLauncherKey) = std::move(call);
  });
}

void LeaveLauncher() {
  Guarded([] { CloseCall(&kLauncherKey); });
}

void WatchLauncherType(Object type, Object arguments, Object unpack) {
  constexpr size_t kCallSlot = 16;
  constexpr std::array kThunks{&CallLauncher<0>, &CallLauncher<1>};
  auto* const free = std::ranges::find(watched_types, nullptr, &WatchedType::arguments);
  if (free == watched_types.end() || !report::IsPythonRunning()) return;
  auto& slot = static_cast<decltype(WatchedType::original)*>(type)[kCallSlot];
  for (Object each : {arguments, unpack}) Python<"Py_IncRef", void>(each);
  *free = {slot, arguments, unpack};
  slot = kThunks[free - watched_types.begin()];
}

// pybind11 converts each tensor that an extension's function is called with.
[[gnu::visibility("default")]] bool CastTensor(void* caster, Object object,
                                               bool convert) asm(CUSHADOW_CAST_TENSOR);

bool CastTensor(void* caster, Object object, bool convert) {
  static const auto original = OriginalFor<decltype(&CastTensor)>(
      __builtin_return_address(0), "libtorch_python.so", CUSHADOW_CAST_TENSOR);
  const bool loaded = original(caster, object, convert);
  if (loaded && launch::Monitor::MayBeRunning() && !ProcessOptions().watching()) {
    Guarded([&] {
      if (std::optional<report::View> view = ViewOfObject(object))
        ExtensionCall().views.push_back(*std::move(view));
    });
  }
  return loaded;
}

}  // namespace cushadow::frameworks
