find_package(hwy REQUIRED)
find_package(JPEG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(exif REQUIRED IMPORTED_TARGET libexif)
pkg_check_modules(webp REQUIRED IMPORTED_TARGET libwebp libwebpdemux)
find_package(TIFF 4.5 REQUIRED)

tutti_folder(image ALL_HOT LIBRARIES hwy::hwy JPEG::JPEG PkgConfig::exif PkgConfig::webp PNG::PNG TIFF::TIFF)
set_source_files_properties(blend.cpp PROPERTIES
  COMPILE_DEFINITIONS "$<TARGET_PROPERTY:tutti_core,COMPILE_DEFINITIONS>")
