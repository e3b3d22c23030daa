"""Small bags of every kind. MCAP's own writers encode messages without the library that decodes them."""

import json
from dataclasses import fields

import numpy as np
from mcap.writer import CompressionType
from mcap.writer import Writer as McapWriter
from mcap_ros2.writer import Writer as McapRos2Writer
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_typestore

T = 1_772_442_900
ROS1, ROS2 = get_typestore(Stores.ROS1_NOETIC), get_typestore(Stores.ROS2_HUMBLE)
SCAN, ODOMETRY = "sensor_msgs/msg/LaserScan", "nav_msgs/msg/Odometry"
FIX, IMU, IMAGE = "sensor_msgs/msg/NavSatFix", "sensor_msgs/msg/Imu", "sensor_msgs/msg/Image"


def header(time):
    return {"header": {"stamp": {"sec": int(time), "nanosec": round(time % 1 * 1e9)}}}


def build(store, name, given):
    """A message whose other fields are empty."""
    values = {}
    for field, (key, (kind, about)) in zip(fields(store.types[name]), store.fielddefs[name][1], strict=False):
        if kind == Nodetype.NAME:
            values[field.name] = build(store, about, given.get(key, {}))
        elif kind == Nodetype.BASE:
            values[field.name] = given.get(key, "" if about[0] == "string" else 0)
        elif about[0][0] == Nodetype.NAME:
            values[field.name] = [build(store, about[0][1], each) for each in given.get(key, [])]
        else:
            values[field.name] = np.array(given.get(key, [0] * about[1]), about[0][1][0])
    return store.types[name](**values)


def _write(writer, store, serialise, messages):
    connections = {}
    with writer:
        for time, topic, name, given in messages:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, name, typestore=store)
            data = given if isinstance(given, bytes) else serialise(build(store, name, given), name)
            writer.write(connections[topic], round(time * 1000) * 10**6, data)


def ros1(path, messages, compression=None):
    """`messages` are (time, topic, type, fields or raw bytes)."""
    writer = rosbag1.Writer(path)
    writer.chunk_threshold = 2000
    if compression:
        writer.set_compression(rosbag1.Writer.CompressionFormat[compression])
    _write(writer, ROS1, ROS1.serialize_ros1, messages)
    return path


def ros2(path, messages, storage="SQLITE3", compression=None):
    writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
    if compression:
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    _write(writer, ROS2, ROS2.serialize_cdr, messages)
    return path


def mcap_cdr(path, messages, compression="ZSTD"):
    with path.open("wb") as file:
        writer, schemas = McapRos2Writer(file, 2000, CompressionType[compression]), {}
        for time, topic, name, given in messages:
            if name not in schemas:
                schemas[name] = writer.register_msgdef(name, ROS2.generate_msgdef(name, ros_version=2)[0])
            writer.write_message(topic, schemas[name], given, round(time * 1000) * 10**6)
        writer.finish()
    return path


def mcap_raw(path, messages, encoding="json", definition="", **options):
    """Of JSON, or of bytes that are already encoded."""
    with path.open("wb") as file:
        writer, channels = McapWriter(file, chunk_size=2000, **options), {}
        writer.start()
        for time, topic, name, given in messages:
            if topic not in channels:
                schema = writer.register_schema(name, "", definition.encode()) if name else 0
                channels[topic] = writer.register_channel(topic, encoding, schema)
            data = given if isinstance(given, bytes) else json.dumps(given).encode()
            writer.add_message(channels[topic], round(time * 1000) * 10**6, data, 0)
        writer.finish()
    return path
