# The Debian package keeps out of /usr, where other libraries have commands of the same names.
if(CPACK_GENERATOR STREQUAL DEB)
  set(CPACK_PACKAGING_INSTALL_PREFIX /opt/verbena)
endif()
