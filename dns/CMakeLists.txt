folder_library(dns base policies audit Library::cares Library::event)
