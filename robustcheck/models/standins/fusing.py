"""A traced graph made faster for a CPU: batch norms folded into convolutions, and Winograd's algorithm."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn.utils.fusion import fuse_conv_bn_weights

from robustcheck.models.standins import winograd

_ATEN = torch.ops.aten
_LARGE_MAP = 20 * 20
_VIEWS = (_ATEN.view.default, _ATEN._unsafe_view.default)


def fused(traced: fx.GraphModule, count: int) -> fx.GraphModule:
    """`count` is the number of images traced. The result is only a candidate: check it against the module."""
    graph = copy.deepcopy(traced.graph)
    tensors = {node.target: getattr(traced, node.target) for node in graph.find_nodes(op="get_attr")}

    def values(nodes: Any) -> Any:
        """None, unless all of them are stored tensors."""
        stored = all(node is None or node.op == "get_attr" for node in nodes)
        return [node and tensors[node.target].detach() for node in nodes] if stored else None

    def store(tensor: Tensor, user: fx.Node) -> fx.Node:
        tensors[name := f"fused{len(tensors)}"] = tensor.detach()
        with graph.inserting_before(user):
            return graph.get_attr(name)

    for node in graph.find_nodes(op="call_function", target=_ATEN.native_batch_norm.default):
        conv, *statistics, training, _, epsilon = node.args
        lone = conv.target is _ATEN.convolution.default and len(conv.users) == 1 and not conv.args[6]
        if lone and not training and (found := values([*conv.args[1:3], *statistics])):
            weight, bias, scale, shift, mean, variance = found
            folded = fuse_conv_bn_weights(weight, bias, mean, variance, epsilon, scale, shift)
            conv.args = (conv.args[0], *(store(each, conv) for each in folded), *conv.args[3:])
            for item in list(node.users):
                item.replace_all_uses_with(conv)
                graph.erase_node(item)
            graph.erase_node(node)

    for node in graph.find_nodes(op="call_function", target=_ATEN.convolution.default):
        plain = list(node.args[3:]) == [[1, 1], [1, 1], [1, 1], False, [0, 0], 1]
        if plain and (found := values(node.args[1:3])) and winograd.suits(found[0]):
            node.target = winograd.convolve
            node.args = (*node.args[:3], store(winograd.transformed(found[0]), node))

    for node in graph.find_nodes(op="call_function", target=_ATEN.empty.memory_format):
        if not node.users:  # Each batch norm left one.
            graph.erase_node(node)

    # In a convolutional network, only reshapes and global pooling name the number of images.
    for node in graph.nodes:
        if node.target is _ATEN.as_strided_.default and node.args[0].target is _ATEN.mean.dim:
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
        if node.target in _VIEWS and (shape := node.args[1]) and -1 not in shape and shape[0] % count == 0:
            node.args = (node.args[0], [-1, *shape[1:]])
    return fx.GraphModule(tensors, graph)


def staged(whole: fx.GraphModule, images: int) -> Callable[[Tensor], Tensor]:
    """Take the large early maps `images` at a time, so that they stay in the cache.

    The late layers have small maps and large kernels, and do better on a whole batch.
    """
    steps = [node for node in whole.graph.nodes if node.op not in ("get_attr", "output")]
    places = {node: at for at, node in enumerate(steps)}
    cut, needed_until = 0, 0
    for at, node in enumerate(steps[:-1]):
        # Only where nothing earlier is used again does one tensor hold all that the rest needs.
        shape = node.meta.get("shape", ())
        if needed_until <= at and len(shape) == 4 and shape[2] * shape[3] >= _LARGE_MAP:
            cut = at
        needed_until = max(needed_until, *(places.get(user, len(steps)) for user in node.users), 0)
    if not cut or steps[-1] not in whole.graph.output_node().args:
        return whole
    early, late = _section(whole, steps[: cut + 1]), _section(whole, steps[cut:])
    return lambda batch: late(torch.cat([early(part) for part in batch.split(images)]))


def _section(whole: fx.GraphModule, steps: list[fx.Node]) -> fx.GraphModule:
    """From the result of the first step to that of the last."""
    graph = fx.Graph()
    copies = {steps[0]: graph.placeholder("maps")}
    for step in steps[1:]:
        copies[step] = graph.node_copy(step, lambda node: copies.get(node) or graph.node_copy(node))
    graph.output(copies[steps[-1]])
    return fx.GraphModule(whole, graph)
