"""Work that is sent to a Ray cluster. Ray loads only once there is some."""
