"""The filters that the scheduler runs, beside the built-in checks of nodes and pods."""

from regang_controller.scheduler.filters.devices.filter import DeviceFilter
from regang_controller.scheduler.filters.interface import Filter
from regang_controller.scheduler.filters.volumes.filter import VolumeFilter

FILTERS: tuple[type[Filter], ...] = (VolumeFilter, DeviceFilter)
