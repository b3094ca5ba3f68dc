import pkgutil

from tflogreg import experiments


def test_no_module_can_shadow_a_public_name():
    modules = {module.name for module in pkgutil.iter_modules(experiments.__path__)}
    assert not modules & set(experiments.__all__)
    assert all(getattr(experiments, name).__name__ == name for name in experiments.__all__)
