"""Compile a file so that a statement which fails on a stand-in does not hide later launches."""

import ast
import unittest
from types import CodeType

from harness.suites.sglang.discovery.child.stubs import Stub

# What the compiled code needs among its globals.
NAMES = {"__stub__": Stub, "__skip__": unittest.SkipTest}


def compile_tolerantly(source: bytes, path: str) -> CodeType:
    tree = ast.fix_missing_locations(_Tolerant().visit(ast.parse(source)))
    return compile(tree, path, "exec", optimize=1)


class _Tolerant(ast.NodeTransformer):
    def visit_Try(self, node: ast.Try) -> ast.AST:
        if node.handlers:  # the file has its own plan for a failure
            return node
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        targets = [part for target in node.targets for part in getattr(target, "elts", [target])]
        if names := [each for each in targets if isinstance(each, ast.Name | ast.Attribute)]:
            return _or_else(node, ast.Assign([*names], _stub()))
        return _or_else(node, ast.Pass())

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        if isinstance(node.value, ast.Constant):  # a docstring may stand before `from __future__`
            return node
        return _or_else(node, ast.Pass())

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        """What it looks at counts, and its outcome does not."""
        return _or_else(ast.copy_location(ast.Expr(node.test), node), ast.Pass())

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        return _or_else(node, ast.Return(_stub()))


def _or_else(statement: ast.stmt, fallback: ast.stmt) -> ast.stmt:
    handlers = [
        ast.ExceptHandler(ast.Name("__skip__", ast.Load()), None, [ast.Raise()]),
        ast.ExceptHandler(ast.Name("Exception", ast.Load()), None, [fallback]),
    ]
    return ast.copy_location(ast.Try([statement], handlers, [], []), statement)


def _stub() -> ast.expr:
    return ast.Call(ast.Name("__stub__", ast.Load()), [], [])
