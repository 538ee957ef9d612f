"""Protobuf: from a schema to descriptors, from those to tables, and the kernel that reads them."""
