CORNERS = ("xmin", "ymin", "xmax", "ymax")
