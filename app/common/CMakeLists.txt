add_library(dn_app STATIC bytes.c complain.c os.c)
target_include_directories(dn_app PUBLIC .)
target_link_libraries(dn_app PUBLIC dunlin PRIVATE $<$<PLATFORM_ID:Windows>:ws2_32>)
