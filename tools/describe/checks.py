"""For each operation: its tables, its routine checks and its public functions, in C++."""

from .description import DTYPE_TABLE, Choice, Operation, Tensor, names_in
from .headers import option_types
from .sizes import Size, leading_sources, sizes_of

FOLDER = "core/src/generated"
_NO_SCRATCH = {
    "scalar": "Scratch reference::scratch(const Args& /*args*/) { return {}; }",
    "cuda": "size_t gpu::scratch(const Args& /*args*/) { return 0; }",
}


def _ref(tensor: Tensor) -> str:
    return f"a.{tensor.member}"


def _layout(tensor: Tensor) -> str:
    """Its shape as an error quotes it."""
    return f'"[{tensor.shape.replace("2 * ", "2")}]"'


def _first_present(tensors: list[Tensor], values: list[str]) -> str:
    pairs = zip(tensors[:-1], values[:-1], strict=True)
    return "".join(f"{_ref(x)}.present() ? {value} : " for x, value in pairs) + values[-1]


def _require(conditions: list[str], indent: str = "  ") -> list[str]:
    return [f"{indent}if (!{condition}) return false;" for condition in conditions]


def _relations(op: Operation, tensors: list[Tensor]) -> list[str]:
    return [
        f"c.{relation}({_ref(tensor)}, {_ref(op.neighbour(tensor, name))})"
        for tensor in tensors
        for relation, names in (("excludes", tensor.excludes), ("needs", tensor.needs))
        for name in names
    ]


def _ranks(op: Operation) -> list[str]:
    """Of the tensors that lengths are read from."""
    sources = [source.tensor for size in sizes_of(op) for source in size.sources]
    if slots := op.indices("slots"):
        sources.append(op.input(slots.pool))
    conditions = []
    for tensor in (x for x in op.tensors if x in sources and not x.may_be_scalar):
        method = "least_rank" if tensor.has_any_rank else "rank"
        condition = f"c.{method}({_ref(tensor)}, {len(tensor.axes)}, {_layout(tensor)})"
        conditions.append(f"(c.describing() || {condition})" if tensor.is_output else condition)
    return conditions


def _if_blocks(tensor: Tensor, length: str, divisor: int, factor: int) -> str:
    return f"({_ref(tensor)}.dtype == DType::u8 ? {length} / {divisor} * {factor} : {length})"


def _length(size: Size, index: int) -> str:
    source = size.sources[index]
    tensor, position = _ref(source.tensor), source.position
    if (blocks := source.tensor.blocks) and position == len(source.tensor.axes) - 1:
        return _if_blocks(source.tensor, f"{tensor}.width()", blocks["bytes"], blocks["elements"])
    length = f"{tensor}.shape[{position if position >= 0 else f'{tensor}.rank - {-position}'}]"
    return (f"{tensor}.width()" if position == -1 else length) + (
        f" / {source.divisor}" if source.divisor > 1 else ""
    )


def _bind(op: Operation, size: Size) -> list[str]:
    """Defines the length, and `NAME_from` where more than one argument could have given it."""
    name, axis = size.name, op.axes[size.name]
    tensors = [source.tensor for source in size.sources]
    lengths = [_length(size, index) for index in range(len(tensors))]
    if not axis.option:
        return [f"  [[maybe_unused]] const int64_t {name} = {_first_present(tensors, lengths)};"]
    steps = [(f"a.{axis.option}.has_value()", f"*a.{axis.option}", axis.option)]
    steps += [(f"{_ref(x)}.rank == {len(x.axes)}", n, x.name) for x, n in zip(tensors, lengths)]  # noqa: B905
    lines = [
        f"  int64_t {name} = {axis.default or 0};",
        f'  const char* {name}_from = "{axis.option}";',
    ]
    for index, (condition, length, argument) in enumerate(steps):
        opening = "  if" if index == 0 else "  } else if"
        lines += [f"{opening} ({condition}) {{", f"    {name} = {length};"]
        lines += [f'    {name}_from = "{argument}";'] * (index > 0)
    if not axis.default:
        refusal = f'c.fail("{axis.option}", "a length, since no state gives one", "none")'
        lines += ["  } else {", f"    return {refusal};"]
    return [*lines, "  }"]


def _limits(op: Operation, size: Size) -> list[str]:
    name, axis, tensor = size.name, op.axes[size.name], size.sources[0].tensor
    argument = f"{name}_from" if axis.option else f'"{tensor.name}"'
    fail = f"c.fail({argument}, "
    rules = []
    if size.sources[0].divisor == 2:
        width = f"{_ref(tensor)}.width()"
        rules.append(f'{width} % 2 == 0 || {fail}"an even last axis", {width})')
    if axis.even:
        rules.append(f'{name} % 2 == 0 || {fail}"an even{axis.called[1:]}", {name})')
    for word, sign, limit in (("least", ">=", axis.least), ("most", "<=", axis.most)):
        if limit:
            expected = f"{axis.called} of at {word} " + f"{limit} = " * ("/" in limit)
            rules.append(f'{name} {sign} {limit} || {fail}"{expected}", {limit}, {name})')
    unless_absent = f"!{_ref(tensor)}.present() || " * (tensor.optional and not axis.option)
    return [f"({unless_absent}{rule})" for rule in rules]


def _dims(op: Operation, tensor: Tensor) -> str:
    lengths = [
        f"{_ref(tensor)}.shape[{position}] == 1 ? 1 : {axis.removesuffix(' or 1')}"
        if axis.endswith(" or 1")
        else axis
        for position, axis in enumerate(tensor.axes)
    ]
    if blocks := tensor.blocks:
        lengths[-1] = _if_blocks(tensor, lengths[-1], blocks["elements"], blocks["bytes"])
    listed = "{" + ", ".join(lengths) + "}"
    if not tensor.has_any_rank:
        return listed
    if not lengths:
        named = len(op.inputs[0].axes)
        return f"Dims(model.shape, model.rank - {named})" if named else "model.dims()"
    shared = f"{_ref(tensor)}.rank == {len(lengths)} ? Dims{listed} : " * tensor.may_be_shared
    return f"{shared}with_last_axes(model, {listed})"


def _served(op: Operation, accepted: Tensor) -> str:
    """Without a `most`, the drafts have slots of their own."""
    serving = f"Serving::of(a, {_ref(op.input(op.serves))})"
    room = f"std::optional<int64_t>({accepted.most})"
    return f"c.serving({serving}, a.cu_seqlens, {op.inputs[0].axes[1]}, sequences, {room})"


def _input(op: Operation, tensor: Tensor) -> list[str]:
    if op.serves and tensor.indices in ("slots", "flags", "accepted"):
        return [_served(op, tensor)] if tensor.indices == "accepted" else []
    shape = f"c.shape({_ref(tensor)}, {_dims(op, tensor)}, {_layout(tensor)})"
    if tensor.indices in ("rows", "positions"):
        return [shape, f"c.in_range({_ref(tensor)}, {tensor.most or 'INT64_MAX'})"]
    if tensor.indices == "list":
        return [shape, f"c.in_range({_ref(tensor)}, {tensor.most}, INT64_MIN)"]
    if tensor.indices == "slots":
        return [shape, f"c.distinct_below({_ref(tensor)}, {op.input(tensor.pool).axes[0]})"]
    if tensor.dtype and op.input(tensor.dtype).shape == tensor.shape:
        model = _ref(op.input(tensor.dtype))
        like = f"c.like({_ref(tensor)}, {model})"
        wider = f"({_ref(tensor)}.dtype == DType::f32 ? c.shape({_ref(tensor)}, {model}.dims())"
        return [f"{wider} : {like})" if tensor.may_be_f32 else like]
    given_here = [x.name for x in sizes_of(op) if x.sources[0].tensor is tensor]
    is_model = not tensor.has_any_rank or tensor in [x.tensor for x in leading_sources(op)]
    if tensor.indices == "offsets" or (is_model and set(tensor.axes) <= set(given_here)):
        if not any(op.axes[axis].option for axis in tensor.axes if axis in op.axes):
            return []
    same_dtype = [f"c.same_dtype({_ref(tensor)}, a.{tensor.dtype})"] * bool(tensor.dtype)
    if tensor.may_mix:
        mixable = DTYPE_TABLE.cpp_set(DTYPE_TABLE.members(tensor.may_mix))
        both = f"{mixable}.has({_ref(tensor)}.dtype) && {mixable}.has(a.{tensor.dtype}.dtype)"
        same_dtype = [f"(({both}) || {same_dtype[0]})"]
    return [shape, *same_dtype]


def _output(op: Operation, tensor: Tensor) -> str:
    dtype = f"DType::{tensor.dtype}"
    if tensor.dtype not in DTYPE_TABLE.rows:
        models = [op.input(name) for name in tensor.dtype.split(" or ")]
        dtype = _first_present(models, [f"{_ref(model)}.dtype" for model in models])
    if tensor.instead_of_fp8:
        dtype = f"kFp8Floats.has({dtype}) ? DType::{tensor.instead_of_fp8} : ({dtype})"
    if tensor.accepts:
        dtype = f"c.describing() ? {dtype} : {_ref(tensor)}.dtype"
    state = f", &{_ref(op.input(tensor.succeeds))}" if tensor.succeeds else ""
    check = f"c.output({_ref(tensor)}, {dtype}, {_dims(op, tensor)}{state})"
    signs = [
        "!" * word.startswith("no ")
        + _ref(tensor if word == "itself" else op.input(word.removeprefix("no ")))
        + ".present()"
        for word in tensor.described_with
    ]
    if signs:
        check = f"(c.leaves_out({_ref(tensor)}, {' || '.join(signs)}) || {check})"
    if tensor.succeeds not in op.pools:
        return check
    pool, is_alone = _ref(op.input(tensor.succeeds)), str(len(op.pools) == 1).lower()
    in_place = f"c.in_place({_ref(tensor)}, {pool}, a.state_indices, {is_alone})"
    return f"(a.state_indices.present() ? {in_place} : {check})"


def _check(op: Operation) -> list[str]:
    sizes = {size.name: size for size in sizes_of(op)}
    before = ["unusual::before(c, a)"] * ("before" in op.unusual)
    lines = _require([*_relations(op, op.inputs), *before, *_ranks(op)])
    in_shapes = {name for tensor in op.tensors for name in names_in(tensor.shape)}
    lines += [f"  const int64_t {x.name} = a.{x.name};" for x in op.options if x.name in in_shapes]
    if models := [source.tensor for source in leading_sources(op)]:
        lines.append(f"  const Tensor& model = {_first_present(models, [*map(_ref, models)])};")
    for size in sizes.values():
        lines += _bind(op, size)
    lines += _require([rule for size in sizes.values() for rule in _limits(op, size)])
    if offsets := op.indices("offsets"):
        count, rows = names_in(offsets.shape)[0], ", ".join(op.inputs[0].axes[:2])
        lines.append(f"  int64_t {count} = 0;")
        lines += _require([f"c.sequences({_ref(offsets)}, {rows}, {count})"])
    if slots := op.indices("slots"):
        pool = op.input(slots.pool)
        count = f"{_ref(slots)}.present() ? {_ref(pool)}.shape[0] : {slots.shape}"
        lines.append(f"  const int64_t {pool.axes[0]} = {count};")
    ids_first = sorted(op.inputs, key=lambda tensor: tensor.indices != "ids")
    conditions = [condition for tensor in ids_first for condition in _input(op, tensor)]
    for name, axis in op.axes.items():
        if axis.divides:
            part, whole = (sizes[x].sources[0].tensor.name for x in (name, axis.divides))
            conditions.append(
                f'c.divides("{part}", "{axis.called}", {name}, {axis.divides}, "{whole}")'
            )
    conditions += [f"(c.describing() || {relation})" for relation in _relations(op, op.outputs)]
    conditions += [_output(op, tensor) for tensor in op.outputs]
    result = "unusual::after(c, a)" if "after" in op.unusual else "true"
    return [*lines, *_require(conditions), f"  return {result};"]


def _tables(op: Operation) -> list[str]:
    def presence(required: bool) -> str:
        return "Presence::required" if required else "Presence::optional"

    lines = ["constexpr TensorField kTensors[] = {"]
    for x in op.tensors:
        partners = ", ".join(f'"{name}"' for name in x.replaceable)
        place = f'"{x.name}", offsetof(Args, {x.member})'
        rules = f"{presence(not x.optional)}, {{{partners}}}, {DTYPE_TABLE.cpp_set(x.accepted)}"
        lines.append(f"    {{{place}, Role::{x.role}, {rules}}},")
    if not op.options:
        return [*lines, "};", "constexpr std::span<const OptionField> kOptions;"]
    lines += ["};", "constexpr OptionField kOptions[] = {"]
    for option in op.options:
        place = f'"{option.name}", offsetof(Args, {option.name})'
        lines.append(f"    {{{place}, OptionType::{option.type}, {presence(option.required)}}},")
    return [*lines, "};"]


def _mirror(op: Operation) -> list[str]:
    """The C functions use their arguments where they lie, after `struct_size`."""
    struct = f"lb_{op.name}_args"
    return [f"static_assert(sizeof({struct}) == sizeof(uint64_t) + sizeof(Args));"] + [
        f"static_assert(offsetof({struct}, {name}) == sizeof(uint64_t) + offsetof(Args, {name}));"
        for name in op.members
    ]


def _source(op: Operation) -> str:
    pool = []
    slots = op.indices("slots")
    if slots and len(op.pools) == 1 and (successor := op.states[slots.pool]):
        roles = {"kSlots": slots.name, "kPool": slots.pool, "kSuccessor": successor}
        pool = [f"  static constexpr auto {role} = &Args::{x};" for role, x in roles.items()]
    lines = [
        '#include "lastbit/lastbit.h"\n#include "operation.hpp"\n',
        "namespace lastbit {\nnamespace detail {\nnamespace {\n",
        f"using Args = {op.args};",
        *_mirror(op),
        "",
        *_tables(op),
        "\n// NOLINTBEGIN(readability-*): lengths have the names of their axes.",
        "bool check_arguments(Checker& c, const Args& a) {",
        *_check(op),
        "}\n// NOLINTEND(readability-*)\n\nstruct Op {",
        f"  using Args = {op.args};",
        f'  static constexpr Signature kSignature{{"{op.name}", kTensors, kOptions}};',
        "  static constexpr auto kCheck = check_arguments;",
        *pool,
        "};\n\n}  // namespace\n",
        *(stub for backend, stub in _NO_SCRATCH.items() if backend not in op.scratch),
        "\n}  // namespace detail\n",
        f"LASTBIT_DEFINE_OPERATION({op.name});\n\n}}  // namespace lastbit\n",
    ]
    return "\n".join(lines)


def _declarations(operations: list[Operation]) -> str:
    text = '#pragma once\n\n#include "lastbit/operations.hpp"\n\nnamespace lastbit::detail {\n\n'
    text += "// The flavour that a call has, with `automatic` resolved.\n"
    for op, option in [(each, x) for each in operations for x in each.options if x.automatic]:
        usual = f"Math::{option.automatic}"
        if option.automatic_in_f16:
            in_f16 = f"{_ref(op.inputs[0])}.dtype == DType::f16 ? Math::{option.automatic_in_f16}"
            usual = f"{in_f16} : {usual}"
        text += f"constexpr Math math_of(const {op.args}& a) {{\n"
        text += f"  if (a.math != Math::automatic) return a.math;\n  return {usual};\n}}\n"
    text += "\nclass Checker;\n\n/// What a description cannot state, beside each reference.\n"
    text += "namespace unusual {\n\n"
    for op in operations:
        text += "".join(f"bool {when}(Checker& c, const {op.args}& a);\n" for when in op.unusual)
    return text + "\n}  // namespace unusual\n}  // namespace lastbit::detail\n"


def _choices(choices: list[Choice]) -> str:
    text = '#include "checker.hpp"\n\nnamespace lastbit {\n\n'
    for choice in choices:
        listed = "".join(f'      "{value}",\n' for value in choice.values)
        text += f"std::span<const char* const> names({choice.type}) {{\n"
        text += (
            f"  static constexpr const char* kNames[] = {{\n{listed}  }};\n  return kNames;\n}}\n\n"
        )
    text += "std::span<const char* const> choices(OptionType type) {\n"
    for choice in choices:
        text += f"  if (type == OptionType::{choice.name}) return names({choice.type}{{}});\n"
    counts = ", ".join(str(len(x.values) if x else 0) for x in option_types(choices).values())
    text += f"  return {{}};\n}}\n\nconst uint8_t detail::kChoiceCounts[] = {{{counts}}};\n"
    return text + "\n}  // namespace lastbit\n"


def files(operations: list[Operation], choices: list[Choice]) -> dict[str, str]:
    return {f"{FOLDER}/{op.name}.cpp": _source(op) for op in operations} | {
        f"{FOLDER}/declarations.hpp": _declarations(operations),
        f"{FOLDER}/choices.cpp": _choices(choices),
    }
