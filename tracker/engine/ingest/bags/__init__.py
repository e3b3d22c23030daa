"""ROS 1 bags, ROS 2 bags and MCAP files. Only `formats` can be imported without the `ros` extra."""
