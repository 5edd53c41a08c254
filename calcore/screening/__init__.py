"""The statistics that tell a fault in a site's data from its case mix, and from chance."""
