import gc

import keras
from hypothesis import Phase, settings

if keras.config.backend() == "tensorflow":
    import tensorflow as tf

    # Two logical CPUs stand in for two devices in the tf.distribute tests.
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
    )

settings.register_profile(
    "quick",
    max_examples=20,
    deadline=None,
    derandomize=True,
    database=None,
    phases=[Phase.explicit, Phase.generate],
)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    # Distributed tests take several times as long once a process holds many traced functions.
    items.sort(key=lambda item: "mirrored" not in item.name)
    # The collector would otherwise walk through all of TensorFlow's objects again and again.
    gc.freeze()
