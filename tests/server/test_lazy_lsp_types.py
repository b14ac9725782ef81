import pytest

from tests.support.fresh_python import printed_by

pytestmark = pytest.mark.slow

LAZILY = """
    from pi_rpc.server.lazy_lsp_types import import_lsp_types_lazily
    import_lsp_types_lazily()
    """
USING = """
    import attrs
    from lsprotocol import converters, types

    start, end = types.Position(1, 2), types.Position(line=3, character=0)
    edit = types.TextEdit(types.Range(start, end), "new")
    print(edit, start < end, edit == attrs.evolve(edit), edit == attrs.evolve(edit, new_text=""))
    for wrong in (lambda: types.Position(-1, 0), lambda: setattr(start, "line", -1)):
        try:
            wrong()
        except ValueError as error:
            print(error)

    converter = converters.get_converter()
    given = {"capabilities": {"general": {"positionEncodings": ["utf-8"]}}, "processId": 7}
    params = converter.structure(given, types.InitializeParams)
    print(params, converter.unstructure(params))
    for cls in filter(attrs.has, vars(types).values()):
        print(cls.__name__, [(field.name, field.default) for field in attrs.fields(cls)])

    print(attrs.define(type("Later", (), {})).__slots__)
    """


def test_the_types_behave_as_after_a_plain_import():
    expected = printed_by(USING)
    assert expected.count("\n") > 500
    assert printed_by(LAZILY, USING) == expected


def test_the_server_starts_with_hardly_any_of_them_finished():
    counting = """
        import pi_rpc.server.endpoint
        from lsprotocol import types
        classes = [each for each in vars(types).values() if isinstance(each, type)]
        fields = [vars(each).get("__attrs_attrs__") for each in classes]
        print(sum(isinstance(each, tuple) for each in fields))
        """
    assert int(printed_by(LAZILY, counting)) < 10
