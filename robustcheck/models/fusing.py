"""A traced graph made faster for a CPU: batch norms folded into convolutions, and Winograd's algorithm."""

import copy
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn.utils.fusion import fuse_conv_bn_weights

from robustcheck.models import winograd

_ATEN = torch.ops.aten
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
