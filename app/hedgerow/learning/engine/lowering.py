"""The classes of `fields.py` as a kernel has them: a pointer and the session's sizes, in Python and for numba."""

import hashlib
from operator import getitem
from typing import Any, cast

from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    type_callable,
)

from hedgerow.learning.fields import Array, Field, Fields, Sizes, places_in

_SIZES = types.NamedUniTuple(types.int64, len(Sizes._fields), Sizes)


class FieldsType(types.Type):  # type: ignore[misc]
    def __init__(self, kind: type[Fields]) -> None:
        self.kind = kind
        super().__init__(f"Fields_{hashlib.sha256(kind.signature().encode()).hexdigest()[:16]}")

    def __reduce__(self) -> tuple[Any, ...]:
        # numba pickles a kernel's closure only to hash it, and the name is the same in every process.
        return str, (self.name,)


@register_model(FieldsType)
class _Model(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, fields: FieldsType) -> None:
        super().__init__(manager, fields, [("data", types.CPointer(types.float64)), ("sizes", _SIZES)])


def view(fields: FieldsType, data: Array, sizes: Sizes) -> Any:
    """`view(FieldsType(State), data, sizes)` is `State(data, sizes)`. For a stack, it is the first of them."""
    return _Pointer(fields.kind, data.reshape(-1), sizes)


class _Pointer:
    """What an uncompiled kernel has. Its numbers are NumPy's, which divide by 0 as compiled ones do."""

    def __init__(self, kind: type[Fields], data: Array, sizes: Sizes) -> None:
        vars(self).update(_kind=kind, _data=data, _sizes=sizes, _places=places_in(cast(Any, kind), sizes))

    def __getitem__(self, index: int) -> "_Pointer":
        return _Pointer(self._kind, self._data[index * self._kind.length(self._sizes) :], self._sizes)

    def __getattr__(self, name: str) -> Any:
        start, stop, shape = self._places[field := self._kind.declared[name]]
        if field.kind:
            return vars(self).setdefault(name, _Pointer(field.kind, self._data[start:], self._sizes))
        return vars(self).setdefault(name, self._data[start:stop].reshape(shape)) if shape else self._data[start]

    def __setattr__(self, name: str, value: float) -> None:
        self._data[self._places[self._kind.declared[name]][0]] = value


@type_callable(view)  # type: ignore[untyped-decorator]
def _type_view(_: Any) -> Any:
    return lambda fields, data, sizes: fields.instance_type


@lower_builtin(view, types.TypeRef, types.Array, _SIZES)  # type: ignore[untyped-decorator]
def _view(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer = context.make_array(signature.args[1])(context, builder, arguments[1]).data
    return _Emitter(context, builder, pointer, arguments[2]).pack(signature.return_type, pointer)


def _type_of(field: Field) -> Any:
    if field.kind:
        return FieldsType(field.kind)
    return types.Array(types.float64, len(field.shape), "C") if field.shape else types.float64


@infer_getattr
class _Attributes(AttributeTemplate):  # type: ignore[misc]
    key = FieldsType

    def generic_resolve(self, fields: FieldsType, name: str) -> Any:
        return _type_of(fields.kind.declared[name]) if name in fields.kind.declared else None


@type_callable(getitem)  # type: ignore[untyped-decorator]
def _type_item(_: Any) -> Any:
    return lambda fields, index: fields if isinstance(fields, FieldsType) else None


@lower_builtin(getitem, FieldsType, types.Integer)  # type: ignore[untyped-decorator]
def _item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    emitter, fields = _Emitter.of(context, builder, arguments[0]), signature.args[0]
    index = context.cast(builder, arguments[1], signature.args[1], types.int64)
    return emitter.pack(fields, emitter.at(builder.mul(index, emitter.offset(fields.kind))))


@lower_getattr_generic(FieldsType)  # type: ignore[untyped-decorator]
def _get(context: Any, builder: Any, fields: FieldsType, value: Any, name: str) -> Any:
    emitter, field = _Emitter.of(context, builder, value), fields.kind.declared[name]
    pointer = emitter.at(emitter.offset(fields.kind, field))
    if field.kind:
        return emitter.pack(_type_of(field), pointer)
    return emitter.array(field, pointer) if field.shape else builder.load(pointer)


@lower_setattr_generic(FieldsType)  # type: ignore[untyped-decorator]
def _set(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    emitter, kind = _Emitter.of(context, builder, arguments[0]), signature.args[0].kind
    if kind.declared[name].shape or kind.declared[name].kind:
        raise TypeError(f"{kind.__name__}.{name} is no number, so assign to its entries.")
    value = context.cast(builder, arguments[1], signature.args[1], types.float64)
    builder.store(value, emitter.at(emitter.offset(kind, kind.declared[name])))


class _Emitter:
    """Emits the arithmetic that finds a field, as `fields.py` does it in Python. LLVM folds most of it away."""

    def __init__(self, context: Any, builder: Any, data: Any, sizes: Any) -> None:
        self._context, self._builder, self._data, self._sizes = context, builder, data, sizes

    @classmethod
    def of(cls, context: Any, builder: Any, fields: Any) -> "_Emitter":
        return cls(context, builder, builder.extract_value(fields, 0), builder.extract_value(fields, 1))

    def pack(self, fields: FieldsType, pointer: Any) -> Any:
        value = self._context.get_constant_undef(fields)
        return self._builder.insert_value(self._builder.insert_value(value, pointer, 0), self._sizes, 1)

    def at(self, offset: Any) -> Any:
        return self._builder.gep(self._data, [offset], inbounds=True)

    def offset(self, kind: type[Fields], wanted: Field | None = None) -> Any:
        """Where a field starts or, without one, the length of them all."""
        offset = self._length(0)
        for field in kind.declared.values():
            if field is wanted:
                break
            length = self.offset(field.kind) if field.kind else self._length(1)
            for axis in field.shape:
                length = self._builder.mul(length, self._length(axis))
            offset = self._builder.add(offset, length)
        return offset

    def array(self, field: Field, pointer: Any) -> Any:
        shape, strides = [self._length(axis) for axis in field.shape], [self._length(8)]
        for length in reversed(shape[1:]):
            strides.insert(0, self._builder.mul(strides[0], length))
        array = self._context.make_array(_type_of(field))(self._context, self._builder)
        self._context.populate_array(
            array, data=pointer, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
        )
        return array._getvalue()

    def _length(self, axis: int | str) -> Any:
        if isinstance(axis, int):
            return self._context.get_constant(types.int64, axis)
        return self._builder.extract_value(self._sizes, Sizes._fields.index(axis))
