"""Indexes contiguous arrays with a fifth of numba's instructions. Importing this imports numba.

In return, a negative index does not count from the end. Slices are numba's own.
"""

from typing import Any

from numba import types
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering


class _Lower(Lower):
    def lower_expr(self, kind: Any, expression: Any) -> Any:
        if expression.op in ("getitem", "static_getitem"):
            index = expression.index if expression.op == "getitem" else expression.index_var
            if self._is_direct(expression.value, index):
                return self._item(kind, expression.value, index)
        return super().lower_expr(kind, expression)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        own = self.typeof(array.name)
        if not self._is_direct(array, index) or len(self._kinds(index)) < own.ndim:
            return super().lower_setitem(array, index, value, signature)
        number = self.context.cast(self.builder, self.loadvar(value.name), self.typeof(value.name), own.dtype)
        return self.context.pack_value(self.builder, own.dtype, number, self._address(array, index))

    def delvar(self, name: str) -> None:
        if self.context.enable_nrt:  # else there is no reference to give up
            super().delvar(name)

    def _kinds(self, index: Any) -> tuple[Any, ...]:
        kind = self.typeof(index.name)
        return tuple(kind) if isinstance(kind, types.BaseTuple) else (kind,)

    def _is_direct(self, array: Any, index: Any) -> bool:
        kind = self.typeof(array.name)
        is_contiguous = isinstance(kind, types.Array) and kind.layout == "C"
        return is_contiguous and index is not None and all(isinstance(n, types.Integer) for n in self._kinds(index))

    def _place(self, array: Any, field: str) -> int:
        return self.context.data_model_manager[self.typeof(array.name)].get_field_position(field)

    def _address(self, array: Any, index: Any) -> Any:
        builder = self.builder
        kinds = self._kinds(index)
        whole = self.loadvar(array.name)
        given = self.loadvar(index.name)
        is_tuple = isinstance(self.typeof(index.name), types.BaseTuple)
        numbers = [builder.extract_value(given, axis) for axis in range(len(kinds))] if is_tuple else [given]
        offset, *steps = (self.context.cast(builder, *each, types.intp) for each in zip(numbers, kinds, strict=True))
        for axis in range(1, self.typeof(array.name).ndim):
            offset = builder.mul(offset, builder.extract_value(whole, [self._place(array, "shape"), axis]))
            offset = builder.add(offset, steps[axis - 1]) if axis <= len(steps) else offset
        return builder.gep(builder.extract_value(whole, self._place(array, "data")), [offset])

    def _item(self, wanted: Any, array: Any, index: Any) -> Any:
        builder, kind, taken = self.builder, self.typeof(array.name), len(self._kinds(index))
        address = self._address(array, index)
        if taken == kind.ndim:
            return self.context.cast(
                builder, self.context.unpack_value(builder, kind.dtype, address), kind.dtype, wanted
            )
        whole, view, count = self.loadvar(array.name), self.context.get_constant_null(wanted), None
        for axis in range(taken, kind.ndim):
            for place in (self._place(array, "strides"), self._place(array, "shape")):
                number = builder.extract_value(whole, [place, axis])
                view = builder.insert_value(view, number, [place, axis - taken])
            count = number if count is None else builder.mul(count, number)
        fields = {name: builder.extract_value(whole, self._place(array, name)) for name in ("meminfo", "itemsize")}
        for name, value in (fields | {"nitems": count, "data": address}).items():
            view = builder.insert_value(view, value, self._place(array, name))
        self.incref(wanted, view)
        return view


@register_pass(mutates_CFG=True, analysis_only=False)
class DirectIndexing(NativeLowering):
    """Takes the place of numba's lowering pass."""

    _name = "lit_aug_lowering"
    lowering_class = _Lower
