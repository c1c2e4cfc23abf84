"""A process that makes a device safe when its controller cannot."""
