program grids
  real(8), allocatable :: a(:), b(:), c(:)
  allocate(a(8000000)); a = 1
  allocate(b(8000000)); b = 2
  allocate(c(8000000)); c = a + b
  print *, "finished", sum(c)
end program
