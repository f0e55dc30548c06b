def by_severity(*bounds):
    return dict(enumerate(bounds, start=1))
