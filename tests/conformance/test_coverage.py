import importlib
import pkgutil

from tests import conformance
from tests.conformance.operations import OPERATIONS

IN_SCOPE = [each for each in OPERATIONS if not each.resource.startswith("tunnels")]


def test_every_operation_of_the_sdk_belongs_to_a_test_that_must_call_it():
    names = (module.name for module in pkgutil.iter_modules(conformance.__path__) if module.name.startswith("test_"))
    modules = [importlib.import_module(f"{conformance.__name__}.{name}") for name in names]
    tests = [test for module in modules for name, test in vars(module).items() if name.startswith("test_")]
    driven = {resource for test in tests for resource in getattr(test, "drives", ())}
    assert driven == {each.resource for each in IN_SCOPE}
    assert len(IN_SCOPE) >= 101
